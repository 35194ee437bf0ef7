"""From a design to its sketch: who is in it, what each stands for, and their terms in each stretch."""

import numpy as np
from jaxtyping import Float, Int

from jaxcausal.indication.inference.design import IndicationDesign
from jaxcausal.indication.model.sketch import Sketch, steady_hazards
from jaxcausal.runtime.arrays import padded_size

STRETCHES, VISITS = 8, 40
_FEWEST, _PER_COEFFICIENT = 1024, 100
_CELLS_PER_PERSON = 200, 8000
_WIDEST_SCORE = 8.0


def sketch_size(design: IndicationDesign) -> int:
    """The people in the sketch, with its padding. Many coefficients need many, as far as that is cheap."""
    periods, coefficients = design.timeline.periods(design.step), sum(map(len, design.labels))
    most, least = periods.sum() // np.array(_CELLS_PER_PERSON)
    size = max(int(np.clip(_PER_COEFFICIENT * coefficients, least, most)), _FEWEST)
    return padded_size(min(len(periods), size), 4)


def _spaced(last: int, count: int, power: float) -> Int[np.ndarray, " mark"]:
    """Up to `count` + 1 whole numbers from 0 to `last`, at least 1 apart, and closest at first."""
    marks = np.arange(min(count, last) + 1)
    return marks + np.round((last - marks[-1]) * (marks / max(len(marks) - 1, 1)) ** power).astype(
        int
    )


def _risks(design: IndicationDesign) -> Float[np.ndarray, " person"]:
    """Each person's rough risk of indication, up to a factor, by a linear discriminant.

    Where indication is rare, the few untreated at a high risk carry most of what the untreated say of it.
    """
    timeline, (block, place) = design.timeline, design.packing.rows
    terms, spans = design.data.blocks.indication, timeline.spans(design.step)
    ends = np.cumsum(timeline.periods(design.step))[timeline.treated]
    rows = np.searchsorted(np.cumsum(spans), ends)
    root = design.data.indication.slopes.matrix
    slopes = root @ root.T @ terms[block[rows], :, place[rows]].mean(axis=0)
    scores = np.clip((slopes @ terms)[block, place], -_WIDEST_SCORE, _WIDEST_SCORE)
    return np.bincount(timeline.followup.person, spans * np.exp(scores.round(3)))


def _inclusion(sizes: Float[np.ndarray, " person"], count: int) -> Float[np.ndarray, " person"]:
    """Chances that add up to `count`, in proportion to the sizes except that none is above 1."""
    falling = np.sort(sizes)[::-1]
    factors = (count - np.arange(count)) / np.cumsum(falling[::-1])[::-1][:count]
    return np.minimum(sizes * factors[np.argmax(factors * falling[:count] <= 1)], 1)


def _choose(
    design: IndicationDesign, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " person"], Float[np.ndarray, " person"]]:
    """A systematic sample in strata of treatment and death, and how many each of its people stands for.

    Half of the untreated's chance of being chosen goes by their risk of indication.
    """
    timeline, size = design.timeline, sketch_size(design)
    stratum = np.where(timeline.treated, 2, timeline.died)
    risks = np.where(timeline.treated, 1, _risks(design))
    strata = sorted((np.flatnonzero(stratum == k) for k in np.unique(stratum)), key=len)
    people, weights = np.zeros(0, int), np.zeros(0)
    for done, own in enumerate(strata):
        count = min(len(own), (size - len(people)) // (len(strata) - done))
        if count == len(own):
            chosen, chances = own, np.ones(count)
        else:
            own = own[np.argsort(risks[own], kind="stable")]
            chances = _inclusion(1 + risks[own] / risks[own].mean(), count)
            places = np.searchsorted(np.cumsum(chances)[:-1], rng.random() + np.arange(count))
            chosen, chances = own[places], chances[places]
        people, weights = np.append(people, chosen), np.append(weights, 1 / chances)
    return np.resize(people, size), np.pad(weights, (0, size - len(people)))


def draw_sketch(
    design: IndicationDesign, rng: np.random.Generator
) -> tuple[Sketch, Float[np.ndarray, " person"]]:
    """The sketch, and the weight of each of its people. Padding has none."""
    timeline, blocks, (block, place) = design.timeline, design.data.blocks, design.packing.rows
    followup, count = timeline.followup, len(design.data.clock.log_times) - 1
    people, weights = _choose(design, rng)
    edges, visited = _spaced(count, STRETCHES, 1.3), _spaced(count - 1, VISITS - 1, 3.0)
    between = np.array([np.interp(range(count + 1), visited, own) for own in np.eye(len(visited))])
    treated, periods = timeline.treated[people], timeline.periods(design.step)[people]
    last = np.flatnonzero(followup.last)[people]
    log_exit, cell, exit_period, _ = (own[block[last], place[last]] for own in blocks.stops)
    chance = rng.random((len(edges) - 1, len(people)))

    def moments(until: np.ndarray, final: np.ndarray) -> np.ndarray:
        """A moment before `until` in each stretch, or the `final` one in any later; and that one."""
        ends = np.minimum(edges[:, None], until)
        return np.vstack([np.minimum(ends[:-1] + chance * np.diff(ends, axis=0), final), final])

    def terms(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.moveaxis(values[block[rows], :, place[rows]], -1, 0).astype(np.float32, "C")

    # Laid end to end, the rows' spans count everyone's periods, and their lengths everyone's time.
    earlier = (np.cumsum(timeline.periods(design.step)))[people] - periods
    period = moments(periods, periods - 1).astype(int)
    at_risk = np.searchsorted(np.cumsum(timeline.spans(design.step)), earlier + period, "right")
    stops, leaves = timeline.stop / design.step, timeline.exit[people] / design.step
    alive = np.searchsorted(
        followup.person * (count + 1) + stops, people * (count + 1) + moments(leaves, leaves)
    )

    reach = periods - treated
    spans = np.clip(edges[:, None], treated * reach, exit_period + 1)
    lag = np.where(treated, spans[:-1] - reach, exit_period + 1 - spans[1:])
    sketch = Sketch(
        edges=edges,
        visited=visited,
        steady=steady_hazards(visited).astype(np.float32),
        between=between.T.astype(np.float32, "C"),
        before=(np.cumsum(between, axis=1) - between).T.astype(np.float32, "C"),
        indication=terms(blocks.indication, at_risk),
        assignment=terms(blocks.assignment, at_risk),
        hazard=terms(blocks.hazard, alive),
        after=terms(blocks.after, alive),
        treated=treated,
        died=timeline.died[people],
        reach=reach.astype(np.int32),
        log_exit=log_exit.astype(np.float32),
        exit_cell=cell,
        exit_period=exit_period,
        length=np.maximum(np.diff(spans, axis=0), 1).astype(np.float32),
        lag=lag.astype(np.float32),
    )
    return sketch, weights
