"""Every experiment of the paper, with its claims beside our measurements."""
