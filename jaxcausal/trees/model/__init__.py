"""Soft trees, their linear terms and their priors, as pure functions."""
