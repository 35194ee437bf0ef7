"""Markov chains: their one loop, NUTS, priors, random variates and checkpoints."""

import importlib

import numpyro

# ArviZ loads NumPyro lazily. If one of NumPyro's parts is then imported first, it loses this attribute,
# which `numpyro.factor` needs. No version bound avoids that: it holds from ArviZ 1.2 to 1.3, the
# newest, and with NumPyro 0.22, the newest.
numpyro.distributions.distribution = importlib.import_module("numpyro.distributions.distribution")
