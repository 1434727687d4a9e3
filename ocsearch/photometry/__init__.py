"""What the colour-magnitude diagram says: age, distance, extinction and population."""
