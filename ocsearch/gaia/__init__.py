"""What is known of the instrument and of each data release."""
