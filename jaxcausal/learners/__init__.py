"""Conditional models: the protocol that they follow, and the parts that they share."""

from jaxcausal.learners.conditional import Conditional
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.families import Gaussian, Logit, Probit
from jaxcausal.learners.glm import GLM
from jaxcausal.learners.numpyro_learner import NumPyroLearner
from jaxcausal.learners.protocol import Columns, Learner, Model, Predictors, Regression

__all__ = [
    "GLM",
    "Columns",
    "Conditional",
    "Encoding",
    "Gaussian",
    "Learner",
    "Logit",
    "Model",
    "NumPyroLearner",
    "Predictors",
    "Probit",
    "Regression",
]
