"""The soft-tree ensemble: its specification, its Gibbs kernel and its pure functions."""

from jaxcausal.trees.fit import SoftBARTFit
from jaxcausal.trees.flat import Splits, flatten, predict
from jaxcausal.trees.forest import Trees
from jaxcausal.trees.gibbs import Forest, TreeGibbs
from jaxcausal.trees.kernel import SoftTreeKernel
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
