"""Learners turn rewards into scores. They know nothing of bits."""
