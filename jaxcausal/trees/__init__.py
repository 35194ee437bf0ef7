"""The soft-tree ensemble: its specification, its Gibbs kernel and its pure functions."""

from jaxcausal.trees.gibbs import Forest, TreeGibbs
from jaxcausal.trees.inference.kernel import SoftTreeKernel
from jaxcausal.trees.model.flat import Splits, flatten, predict
from jaxcausal.trees.model.forest import Trees
from jaxcausal.trees.results.fit import SoftBARTFit
from jaxcausal.trees.softbart import SoftBART

__all__ = [
    "Forest",
    "SoftBART",
    "SoftBARTFit",
    "SoftTreeKernel",
    "Splits",
    "TreeGibbs",
    "Trees",
    "flatten",
    "predict",
]
