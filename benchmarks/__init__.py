"""Measurements too slow or too noisy for tests. `python -m benchmarks` runs them."""
