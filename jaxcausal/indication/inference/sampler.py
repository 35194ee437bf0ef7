"""Sampling the exact posterior: through a surrogate where that saves time, and otherwise by NUTS."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import jax
import numpy as np

from jaxcausal.indication.inference.design import IndicationDesign
from jaxcausal.indication.inference.joint import IndicationModel, SketchModel
from jaxcausal.indication.inference.posterior import IndicationPosterior
from jaxcausal.indication.inference.sketching import STRETCHES, draw_sketch, sketch_size
from jaxcausal.indication.model.filters import Method
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.nuts import NUTSKernel, first_states, run_from
from jaxcausal.sampling.screened import Draws, ScreenedKernel, sample_screened
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.sampling.surrogate import Polynomials, Surrogate, SurrogateData
from jaxcausal.sampling.target import Preconditioner, Target, find_mode

type Sampler = Literal["auto", "nuts", "surrogate"]

_FEWEST_CELLS, _LEAST_SAVING = 25_000, 2.0
_SAVING_PER_TRANSITION, _TRANSITIONS = 120, (1, 8)


def _saving(design: IndicationDesign) -> float:
    """Everyone's periods, as a multiple of the sketch's stretches."""
    return design.timeline.periods(design.step).sum() / (STRETCHES * sketch_size(design))


def _by_surrogate(
    design: IndicationDesign,
    target: Target,
    guesses: Sequence[Preconditioner],
    run: Run,
    target_accept: float,
) -> Sampled[Draws] | None:
    sketch, weights = draw_sketch(design, as_generator(run.spare_key))
    rho = np.concatenate(
        [np.full(shape, 1.0 * (name == "rho")).ravel() for name, shape in target.sites]
    )
    rough = design.data._replace(blocks=None), sketch
    return sample_screened(
        ScreenedKernel(Surrogate(SketchModel(), target.sites), target),
        SurrogateData.of(rough, weights, Polynomials.of(guesses[0], rho)),
        design.data,
        guesses,
        run,
        transitions=int(np.clip(_saving(design) // _SAVING_PER_TRANSITION, *_TRANSITIONS)),
        target_accept=target_accept,
    )


def _by_nuts(
    design: IndicationDesign,
    target: Target,
    guesses: Sequence[Preconditioner],
    run: Run,
    target_accept: float,
) -> Sampled[Draws]:
    (start_key, chain_key), schedule = jax.random.split(run.key), run.schedule
    energy = target.energy(design.data)
    modes = [find_mode(energy, guess) for guess in guesses]
    preconditioners = tuple(modes[chain % len(modes)] for chain in range(schedule.chains))
    states = first_states(energy, preconditioners, start_key, schedule.warmup, target_accept)
    # The checkpoint's first rows are those of any chains that a surrogate led.
    run = replace(run, key=chain_key, first_row=schedule.chains)
    sampled = run_from(NUTSKernel(target), states, design.data, run)
    return sampled.then(lambda draws, _: Draws(draws[0], draws[1]._asdict()))


def sample_posterior(
    design: IndicationDesign, method: Method, sampler: Sampler, run: Run, target_accept: float
) -> Sampled[IndicationPosterior]:
    """Chains from each mode in turn. Call it inside `jax.enable_x64`."""
    surrogate_key, nuts_key, later_key = jax.random.split(run.key, 3)
    starts = design.data.starts()[: run.schedule.chains]
    (target, *_), guesses = zip(
        *(Target.of(IndicationModel(method), start) for start in starts), strict=True
    )
    large = design.timeline.periods(design.step).sum() >= _FEWEST_CELLS
    sampled = None
    if sampler == "surrogate" or (sampler == "auto" and large and _saving(design) >= _LEAST_SAVING):
        own = replace(run, key=surrogate_key)
        sampled = _by_surrogate(design, target, guesses, own, target_accept)
        run = replace(run, label="The surrogate was too rough. Sampling by NUTS")
    if sampled is None:
        sampled = _by_nuts(design, target, guesses, replace(run, key=nuts_key), target_accept)

    def posterior(draws: Draws, _: Schedule) -> IndicationPosterior:
        parameters = target.all_values(draws.positions, design.data)["parameters"]
        return IndicationPosterior(design, method, parameters, draws.stats, later_key, run.progress)

    return sampled.then(posterior)
