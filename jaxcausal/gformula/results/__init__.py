"""Effects, checks, imputed values, and their plots."""
