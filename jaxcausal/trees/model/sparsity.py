"""The DART and L-DART priors on which column a split uses.

L-DART is the prior in section 5.2 of Josefsson, Karalija and Daniels.
Columns are grouped by wave: group 0 is current, and group k is the kth most recent of the past.

    w ~ Beta(0.5, 0.5)                              the current group against the past
    u ~ Dirichlet(α_k / (t - 1))                    which past group, of t groups in all
    α_k / (α_k + t) ~ Beta(1 - 0.5 k / (t - 1), 1)
    v ~ Dirichlet(η / P) within a group of P variables,  η / (η + P) ~ Beta(0.5, 1)

A variable's probability is w·v or (1 - w)·u_k·v, and a factor's indicators share theirs equally.
DART is the case of one group.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.learners.protocol import Columns
from jaxcausal.sampling.variates import choose, log_gamma, open_uniform, resample

_CANDIDATES = 15


class Grouping(NamedTuple):
    """The constants of the prior. A variable is known by its first column.

    Attributes:
        member: Whether each variable is in each group. Unused groups come last and are empty.
        variable: The variable of each column.
        share: Each column's share of its variable's probability; 0 for an absent column.
    """

    member: Bool[Array, "group column"]
    variable: Int[Array, " column"]
    share: Float[Array, " column"]


class Sparsity(NamedTuple):
    """The prior's parameters.

    Attributes:
        group_probability: w, then (1 - w)·u.
        within: v, for each variable.
        group_concentration: α; its first entry is not used.
        within_concentration: η.
    """

    group_probability: Float[Array, " group"]
    within: Float[Array, " column"]
    group_concentration: Float[Array, " group"]
    within_concentration: Float[Array, " group"]


def initial_sparsity(columns: Columns, *, by_wave: bool) -> tuple[Grouping, Sparsity]:
    """Group the present columns, and give every variable the same probability."""
    present, variable = columns.present, columns.variable.astype(np.int32)
    lag = columns.lag * by_wave
    leads = np.isin(np.arange(len(present)), variable[present])
    member = np.zeros((columns.waves if by_wave else 1, len(present)), bool)
    for group, value in enumerate(np.unique(lag[present])):
        member[group] = leads & (lag == value)
    width = np.bincount(variable[present], minlength=len(present))
    size = member.sum(axis=1)
    start = (
        size / max(int(size.sum()), 1),
        leads / np.maximum(size @ member, 1),
        size * 0 + 1,
        size + 1,
    )
    share = present / np.maximum(width[variable], 1)
    return Grouping._make((member, variable, share)), Sparsity._make(
        np.asarray(a, float) for a in start
    )


def column_probability(grouping: Grouping, sparsity: Sparsity) -> Float[Array, " column"]:
    """The prior probability that a split uses each column."""
    of_group = jnp.sum(grouping.member * sparsity.group_probability[:, None], axis=0)
    return (of_group * sparsity.within)[grouping.variable] * grouping.share


def _beta_odds(uniform: Array, power: Array | float) -> Array:
    """ρ / (1 - ρ) for ρ ~ Beta(power, 1)."""
    return 1 / jnp.expm1(-jnp.log(uniform) / power)


def _log_rising(base: Float[Array, "..."], times: Float[Array, "... step"]) -> Float[Array, "..."]:
    """Σ_i times[i] log(base + i). With times[i] = (i < n), that is log Γ(base + n) / Γ(base)."""
    return jnp.sum(times * jnp.log(base[..., None] + jnp.arange(times.shape[-1])), axis=-1)


def _normalise(log_weight: Array, among: Bool[Array, "..."]) -> Array:
    return jax.nn.softmax(log_weight, axis=-1, where=among)


def update_sparsity(
    keys: PRNGKeyArray,
    grouping: Grouping,
    sparsity: Sparsity,
    splits: Float[Array, " column"],
    max_splits: int,
) -> Sparsity:
    """Draw the parameters given the number of splits on each column.

    The concentrations are updated with the probabilities integrated out, by resampling among the
    current value and draws from the prior; the probabilities are then conjugate.
    """
    member = grouping.member
    groups, columns = member.shape
    uniform_key, gamma_key = keys
    uniform = open_uniform(uniform_key, (2, groups, _CANDIDATES + 1))

    counts = jnp.zeros_like(splits).at[grouping.variable].add(splits)
    size = jnp.maximum(member.sum(axis=1, dtype=splits.dtype), 1)
    in_group = jnp.sum(member * counts, axis=1)
    steps = jnp.arange(max_splits)
    group_steps = (in_group[:, None] > steps)[:, None]

    variable_steps = jnp.sum(member[..., None] & (counts[:, None] > steps), axis=1)[:, None]
    eta = size[:, None] * _beta_odds(uniform[0], 0.5)
    eta = eta.astype(splits.dtype).at[:, 0].set(sparsity.within_concentration)
    log_weight = _log_rising(eta / size[:, None], variable_steps) - _log_rising(eta, group_steps)
    eta = resample(eta, log_weight, uniform[0, :, 0])

    past = member.any(axis=1) & (jnp.arange(groups) > 0)
    pasts = jnp.maximum(past.sum(dtype=splits.dtype), 1)
    in_past = jnp.sum(past * in_group)
    power = 1 - 0.5 * jnp.minimum(jnp.arange(groups) / pasts, 1)
    alpha = (pasts + 1) * _beta_odds(uniform[1], power[:, None])
    alpha = alpha.astype(splits.dtype).at[:, 0].set(sparsity.group_concentration)
    log_weight = jnp.sum(past[:, None] * _log_rising(alpha / pasts, group_steps), axis=0)
    total = jnp.sum(jnp.where(past[:, None], alpha / pasts, 0), axis=0) + ~past.any()
    log_weight -= _log_rising(total, in_past > steps)
    alpha = alpha[:, choose(jax.nn.softmax(log_weight), uniform[1, 0, 0])]

    shapes = [
        counts + jnp.sum(member * (eta / size)[:, None], axis=0) + ~member.any(axis=0),
        in_group + alpha / pasts,
        0.5 + jnp.stack([in_group[0], in_past]),
    ]
    log_v, log_u, log_w = jnp.split(
        log_gamma(gamma_key, jnp.concatenate(shapes)), [columns, columns + groups]
    )
    w = _normalise(log_w, jnp.stack([True, past.any()]))
    group_probability = (w[1] * _normalise(log_u, past)).at[0].set(w[0])
    within = jnp.sum(_normalise(jnp.broadcast_to(log_v, member.shape), member), axis=0)
    return Sparsity(group_probability, within, alpha, eta)
