"""Encoders turn scores and an allowance into a payload. They know nothing of rewards."""
