"""A fitted ensemble, and the questions that it answers."""
