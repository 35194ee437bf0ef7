"""Where the imputed values start. The priors' constants are set from this table too."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.gformula.model.nodes import Node

_RIDGE, _NEAR = 5.0, 3


def first_guess(nodes: Sequence[Node]) -> Float[np.ndarray, "node person"]:
    """Give each gap the value of the person whose prediction is most alike.

    A first pass predicts from the past, in causal order, and a second from the future too. Both
    use the baseline columns, and the waves that are near.
    """
    values = np.array([node.values for node in nodes])
    if not any(node.gaps.any() for node in nodes):
        return values
    known: dict[int, np.ndarray] = {}
    wave = np.array([node.wave for node in nodes])
    baseline = np.array([node.role == "baseline" for node in nodes])
    absent_later = _absent_from(nodes)
    for index, node in 2 * [(k, n) for k, n in enumerate(nodes) if n.role != "attendance"]:
        own, seen = values[index], ~np.isnan(node.values)
        if node.gaps.any():
            close = baseline | (abs(wave - node.wave) <= _NEAR)
            near = np.flatnonzero(close).tolist()
            others = [known[k] for k in near if k != index and k in known]
            target = np.log(own) if node.logged else own
            donors = _donors(np.vstack([np.zeros_like(own), *others]), target, seen)
            own[node.gaps] = own[seen][donors[node.gaps]]
        if node.variable and node.variable.kind == "absorbing":
            own[node.gaps & absent_later[index]] = 0
            if node.absorbed_by is not None:
                own[node.gaps & (values[node.absorbed_by] == 1)] = 1
        columns = node.working(own)
        centre = np.nanmean(columns, axis=1, keepdims=True)
        columns = np.nan_to_num(columns - centre)
        known[index] = columns / np.maximum(columns.std(axis=1, keepdims=True), 1e-300)
    return values


def _absent_from(nodes: Sequence[Node]) -> dict[int, Bool[np.ndarray, " person"]]:
    """For each node of an absorbing variable, who is seen to be without it then or later."""
    found: dict[int, np.ndarray] = {}
    later: dict[object, np.ndarray] = {}
    for index, node in reversed(list(enumerate(nodes))):
        if node.variable and node.variable.kind == "absorbing":
            found[index] = later[node.name] = later.get(node.name, False) | (node.values == 0)
    return found


def _donors(
    known: Float[np.ndarray, "column person"],
    target: Float[np.ndarray, " person"],
    seen: Bool[np.ndarray, " person"],
) -> Int[np.ndarray, " person"]:
    """Each person's neighbour among those seen, by a ridge regression's prediction."""
    x = known[:, seen] - known[:, seen].mean(axis=1, keepdims=True)
    score = np.linalg.solve(x @ x.T + _RIDGE * np.eye(len(x)), x @ target[seen]) @ known
    # Ties are broken, or all with the same values would take one donor.
    jitter = np.random.default_rng(0).random(len(score))
    rank = np.lexsort((jitter, score)).argsort()
    order = np.argsort(rank[seen])
    place = np.searchsorted(rank[seen][order], rank)
    return order[np.minimum(place, len(order) - 1)]
