"""Conditional models: the protocol that they follow, and the parts that they share."""

from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.families import Gaussian, Probit
from jaxcausal.learners.protocol import Columns, Conditional, Learner, Model, Predictors, Regression

__all__ = [
    "Columns",
    "Conditional",
    "Encoding",
    "Gaussian",
    "Learner",
    "Model",
    "Predictors",
    "Probit",
    "Regression",
]
