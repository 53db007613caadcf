"""The end that acts: it decodes frames, hands out actions and reports rewards."""
