"""One column's values: their types, their levels, and those that are not measurements."""
