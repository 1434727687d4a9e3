"""Where stars come from: files, services and the store."""
