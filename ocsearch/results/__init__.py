"""What a run gives: its rows, their summary, and the files that hold them."""
