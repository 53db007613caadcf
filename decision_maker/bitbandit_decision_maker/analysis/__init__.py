"""Reading what a bandit did or could do: its log, its frames, and a plan."""
