"""What both ends must agree on. No socket, clock, file or global random state."""
