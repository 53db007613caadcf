"""The `cluster` scheme."""
