"""Sampling a hazard and its covariates' gaps."""
