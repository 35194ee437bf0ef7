"""Markov chains: their one loop, NUTS, priors, random variates and checkpoints."""

import importlib

import numpyro

# ArviZ loads NumPyro lazily. If one of its parts is then imported first, it loses this attribute,
# without which no model with a constrained parameter runs.
numpyro.distributions.distribution = importlib.import_module("numpyro.distributions.distribution")
