"""What a caller asks of a round, checked and put in arrays."""
