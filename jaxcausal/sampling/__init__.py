"""Chains, random variates, priors and threads."""
