"""The decision maker as a durable HTTP service."""
