"""Opening a saved result. This is the one place that knows every kind of result and of learner."""

from dataclasses import replace
from typing import Any

from jaxcausal import gformula
from jaxcausal.common.files import PathLike
from jaxcausal.gformula import restore
from jaxcausal.gformula import saving as gformula_saving
from jaxcausal.indication import saving as indication_saving
from jaxcausal.learners import saving as learners_saving
from jaxcausal.migration import from_format_1
from jaxcausal.results import archive
from jaxcausal.results import saving as results_saving
from jaxcausal.survival import saving as survival_saving
from jaxcausal.trees import saving as trees_saving

_LEARNERS = *learners_saving.LEARNERS, *trees_saving.LEARNERS, *survival_saving.LEARNERS
_KINDS = (
    *results_saving.KINDS,
    *trees_saving.KINDS,
    *gformula_saving.kinds(_LEARNERS),
    *survival_saving.KINDS,
    *indication_saving.KINDS,
)
archive.KINDS.update({kind.name: kind for kind in _KINDS})


def load(path: PathLike, *, learners: restore.Learners | None = None) -> Any:
    """The result that `save` wrote. No code in the file is ever run.

    Args:
        path: The file.
        learners: For a g-computation that used your own: the learner, or a dict of them by name.

    Returns:
        The result, of the class that was saved.

    Raises:
        FileError: If the file is damaged, or of a newer format.
        ValueError: If `learners` are missing, are not those of the fit, or would not be used.

    Example:
        print(jc.load("hazard.nc").summary())
    """
    result = archive.read(path, {1: from_format_1})
    if isinstance(result, gformula.PooledFit):
        return replace(result, fits=tuple(restore.with_learners(f, learners) for f in result.fits))
    if isinstance(result, gformula.GFormulaFit):
        return restore.with_learners(result, learners)
    if learners is not None:
        raise ValueError(
            f"{path} holds a result of class {type(result).__name__}, which uses no learners. "
            "Leave out learners=."
        )
    return result
