"""The latent process and its likelihood, as pure functions."""
