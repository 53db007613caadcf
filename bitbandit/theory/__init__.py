"""The limits that information theory sets."""
