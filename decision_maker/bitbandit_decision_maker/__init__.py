"""The end that sees contexts: it learns, encodes within the budget, and sends."""
