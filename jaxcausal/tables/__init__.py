"""DataFrames turned into checked arrays."""
