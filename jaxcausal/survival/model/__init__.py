"""The hazard, its priors, and its covariates' Markov models."""
