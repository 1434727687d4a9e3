"""What people look at: figures and the review page."""
