"""The starting population, the forward pass, and Monte Carlo over the draws."""
