"""A table of intervals at risk."""
