"""What every layer uses: errors, compiled kernels and the declaration of columns."""
