"""Ways to write numbers and sets in few bits, and the randomness that both ends share."""
