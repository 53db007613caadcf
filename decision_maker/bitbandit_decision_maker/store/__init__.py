"""The decision maker's disk. All of its SQL is here."""
