"""A seeded simulation of both ends, with their real stores, under faults."""
