"""The controller's disk."""
