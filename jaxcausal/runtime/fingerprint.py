"""Telling whether a user's code has changed, from the program that JAX makes of it.

Whatever the code reads (arguments, closures, globals, other functions) ends up in that program as an
operation or a constant. So two equal programs compute the same thing, unless they call out of JAX.
"""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import PyTree
from numpyro.distributions import Distribution, biject_to

from jaxcausal.runtime.compilation import precise


class Fingerprint(NamedTuple):
    """What a function computes, for arguments of some shapes.

    Attributes:
        digest: The SHA-256 of its program's text, and of every constant in it.
        opaque: Whether it uses values from outside JAX, such as those of a `jax.pure_callback`.
            Their code can change while the digest stays the same.
    """

    digest: str
    opaque: bool


def fingerprint(function: Callable[..., Any], *arguments: PyTree, x64: bool) -> Fingerprint:
    """Trace the function afresh, in double precision if `x64`. Nothing is compiled or run."""

    def trace() -> Fingerprint:
        with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
            # JAX would reuse its earlier trace of a function that it has seen.
            traced = jax.jit(lambda *own: function(*own), keep_unused=True).trace(*arguments)
            digest = hashlib.sha256(traced.lower().as_text().encode())
            programs = list(_programs(traced.jaxpr))
            # The text leaves out large constants, which JAX passes as hidden arguments.
            for program in programs:
                for constant in _constants(program):
                    digest.update(_bytes(constant))
        return Fingerprint(digest.hexdigest(), any(map(_calls_out, programs)))

    # A new thread has none of the caller's JAX context, such as a trace in progress or its devices.
    with ThreadPoolExecutor(1) as pool:
        return precise(lambda: pool.submit(trace).result())()


def prior_fingerprint(prior: Distribution) -> Fingerprint:
    """The fingerprint of a prior's density and support."""

    def density(free: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = biject_to(prior.support)(free)
        return value, prior.log_prob(value)

    return fingerprint(density, jax.ShapeDtypeStruct(prior.shape(), "float64"), x64=True)


def _programs(program: Any) -> Iterator[Any]:
    """A program and all those inside it, such as the bodies of its loops."""
    yield program
    for step in program.eqns:
        for inner in jax.tree.leaves(list(step.params.values())):
            if isinstance(inner, ClosedJaxpr | Jaxpr):
                yield from _programs(inner)


def _constants(program: Any) -> list[Any]:
    """The arrays that a program closes over, and the values written into its steps and results."""
    closed = isinstance(program, ClosedJaxpr)
    atoms = [atom for step in program.eqns for atom in step.invars]
    atoms += (program.jaxpr if closed else program).outvars
    return [*(program.consts if closed else ()), *(a.val for a in atoms if isinstance(a, Literal))]


def _bytes(constant: Any) -> bytes:
    if isinstance(constant, jax.Array) and jax.dtypes.issubdtype(
        constant.dtype, jax.dtypes.prng_key
    ):
        constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()


def _calls_out(program: Any) -> bool:
    """Whether it takes a value from Python or from a foreign library. Printing gives none."""
    names = [step.primitive.name for step in program.eqns if step.outvars]
    return any(name.endswith("callback") or name == "ffi_call" for name in names)
