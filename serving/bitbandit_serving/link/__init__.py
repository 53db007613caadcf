"""Carrying queued messages to the other end, and counting their bytes."""
