"""The decision maker's REST routes."""
