"""The page at the decision maker's `/`, and the one call that feeds it."""
