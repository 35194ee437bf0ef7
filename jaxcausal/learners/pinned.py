"""A user's own model, pinned to what its code computed when it was fitted.

Compiled code is kept under the model that it came from, and Python calls two models equal even if a
global that they read has changed in between. A pinned model is equal only to one that computes the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from jaxcausal.learners.completion import complete
from jaxcausal.learners.conditional import Conditional
from jaxcausal.learners.protocol import Columns, Model, Predictors, Regression, SiteDraw
from jaxcausal.runtime.fingerprint import Fingerprint, fingerprint
from jaxcausal.sampling.priors import restore_priors, sort_priors
from jaxcausal.sampling.seeds import as_key


def has_users_code(model: Any) -> bool:
    """Whether the model is of the user's own class, or is one of ours around their `function`."""
    return not type(model).__module__.startswith("jaxcausal.") or model.runs_users_code


def changed_error(name: str) -> ValueError:
    """The refusal of a fit whose model has changed since."""
    return ValueError(
        f"Your own model, {name}, no longer computes what it did when it was fitted: a global, an "
        "attribute or a function that it uses has changed. Change it back, or fit again. To keep "
        "several fits, give each its own values, as functools.partial(function, scale=scale) does."
    )


class Example(NamedTuple):
    """The shapes of a state and its data, at which a model's code is traced."""

    state: PyTree
    data: Regression


@dataclass(frozen=True)
class Pinned(Model):
    """A user's model, and the fingerprints of its code.

    Attributes:
        steps, conditionals: Those of its sampler and of its distribution, for each of `examples`.
        x64: Whether they were taken in double precision.
        unique: Keeps a model whose fingerprints are opaque from being equal to any other.
    """

    model: Model
    steps: tuple[Fingerprint, ...]
    conditionals: tuple[Fingerprint, ...]
    x64: bool
    unique: object = field(repr=False)
    examples: tuple[Example, ...] = field(compare=False, repr=False)

    @classmethod
    def of(cls, model: Model, starts: Sequence[tuple[PyTree, Regression]]) -> Self:
        """Pin a model, given the first state and the data of each regression that it fits."""
        distinct: dict[tuple, Example] = {}
        for state, data in starts:
            example = jax.eval_shape(lambda own: own, Example(sort_priors(state), data))
            leaves, structure = jax.tree.flatten(example)
            distinct[structure, *leaves] = example
        examples, x64 = tuple(distinct.values()), jax.enable_x64.value
        steps = tuple(
            fingerprint(partial(_sweep, model), as_key(0), True, *own, x64=x64) for own in examples
        )
        conditionals = _conditionals(model, examples, x64)
        opaque = any(own.opaque for own in steps + conditionals)
        return cls(model, steps, conditionals, x64, object() if opaque else None, examples)

    def init(self, data: Regression, columns: Columns) -> PyTree:
        """The model's first state."""
        return self.model.init(data, columns)

    def step(
        self, key: PRNGKeyArray, state: PyTree, data: Regression, settled: Bool[Array, ""]
    ) -> PyTree:
        """The model's next state."""
        return self.model.step(key, state, data, settled)

    def draw(self, state: PyTree) -> PyTree:
        """What the model keeps of a state."""
        return self.model.draw(state)

    def conditional(self, draw: PyTree, x: Predictors) -> Conditional:
        """The response's distribution. This runs only when a question is compiled, not per draw.

        Raises:
            ValueError: If the model's code no longer computes what it did.
        """
        if _conditionals(self.model, self.examples, self.x64) != self.conditionals:
            raise changed_error(repr(self.model))
        return complete(self.model.conditional(draw, x), Conditional)

    @property
    def runs_users_code(self) -> bool:
        """True: that is what is pinned."""
        return True

    def site_draw(self, draw: PyTree) -> SiteDraw | None:
        """The draw's sites, if NUTS samples the model."""
        return complete(self.model, Model).site_draw(draw)


def _sweep(
    model: Model, key: PRNGKeyArray, settled: Array, state: PyTree, data: Regression
) -> PyTree:
    """All that sampling asks of a model."""
    state = model.step(key, restore_priors(state), data, settled)
    return sort_priors((state, model.draw(state)))


def _answers(model: Model, uniform: Array, state: PyTree, data: Regression) -> tuple:
    """All that imputing and simulating ask of a model."""
    conditional = complete(
        model.conditional(model.draw(restore_priors(state)), data.x), Conditional
    )
    return (
        conditional.mean,
        conditional.log_density(data.y),
        conditional.timed_log_density(data.y, data.lived),
        conditional.sample(uniform),
        conditional.scale,
        conditional.log_mean_exp(data.y),
        jnp.asarray(conditional.whole),
    )


def _conditionals(model: Model, examples: Sequence[Example], x64: bool) -> tuple[Fingerprint, ...]:
    return tuple(
        fingerprint(partial(_answers, model), own.data.y, *own, x64=x64) for own in examples
    )
