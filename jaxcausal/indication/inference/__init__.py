"""The model's data, its NumPyro program, and its posterior."""
