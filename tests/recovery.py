"""The test that a posterior finds a known truth, which a vague posterior fails."""

import numpy as np

LEEWAY = 2
"""How many times the standard error that the sample size implies a posterior's spread may be."""


def assert_recovered(mean, sd, truth, error, within=3.8, name=""):
    """The mean is within some posterior standard deviations of the truth, and those are small.

    `error` is the standard error that the sample size implies, worked out by hand.
    """
    mean, sd, truth, error = (np.asarray(value, float) for value in (mean, sd, truth, error))
    assert np.all(sd < LEEWAY * error), f"{name} has a spread of {sd}, where {error} is expected."
    assert np.all(np.abs(mean - truth) <= within * sd), f"{name} is {mean} ± {sd}, not {truth}."
