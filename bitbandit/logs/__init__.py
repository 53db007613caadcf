"""Logs of past decisions: reading them, and valuing a policy on them."""
