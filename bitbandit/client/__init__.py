"""Calling the two services."""
