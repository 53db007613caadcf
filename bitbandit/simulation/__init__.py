"""Bandits against known means: one run, comparisons, and the limits that theory sets."""
