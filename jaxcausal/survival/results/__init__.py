"""A fitted hazard, its curves and its plots."""
