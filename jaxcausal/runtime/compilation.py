"""How our functions are compiled: their precision, and XLA's options."""

import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxcausal.runtime import hardware
from jaxcausal.runtime.programs import EntryPoint

_TRACING = threading.RLock()


def precise[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """The function, with all its matrix products in full precision. See `product`.

    One thread at a time traces such a function, since all share NumPyro's stack of handlers.
    """

    @wraps(function)
    def traced(*arguments: P.args, **keywords: P.kwargs) -> R:
        as_on_cpu = hardware.devices()[0].platform == "cpu" and not hardware.is_vectorised()
        with _TRACING, jax.default_matmul_precision("default" if as_on_cpu else "highest"):
            return function(*arguments, **keywords)

    return traced


def _options(fusion: str) -> dict[str, Any]:
    """XLA's options. Each kind of device ignores the others'."""
    options = {
        # XLA stops at 256-bit vectors unless asked; wider ones double the speed of the gates.
        "xla_cpu_prefer_vector_width": 512,
        # The choice of library is an experimental option. Without it a g-computation takes a sixth longer.
        "xla_cpu_experimental_ynn_fusion_type": fusion,
        # Choosing kernels by timing them adds 40% to compiling, gains nothing, and varies the rounding.
        "xla_gpu_autotune_level": 0,
        "xla_gpu_enable_triton_gemm": False,
    }
    if hardware.devices()[0].platform == "cpu":
        # LLVM's further passes add up to a half to the time of compiling, and nothing to the speed.
        options["xla_backend_optimization_level"] = 1
    return options


def _entry_point(fusion: str) -> Callable[..., Any]:
    return lambda function, **more: EntryPoint(precise(function), partial(_options, fusion), **more)


compiled = _entry_point("")
"""`jax.jit` for entry points, without YNNPACK, which is slow on small arrays. It cannot be nested."""

compiled_chain = _entry_point("LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT")
"""The same for Markov chains. They magnify rounding, so their matrix products go to YNNPACK, whose sums
do not depend on the number of threads as Eigen's do."""


def product(left: ArrayLike, right: ArrayLike) -> Array:
    """A matrix product in full precision, for functions that users may compile themselves.

    Accelerators round their operands unless asked for the highest precision. A CPU never rounds them,
    and is not asked: in JAX 0.12.2 the request makes a product with a vector up to 25 times slower.
    """
    return jax.lax.platform_dependent(
        left,
        right,
        cpu=partial(jnp.matmul, precision="default"),
        default=partial(jnp.matmul, precision="highest"),
    )
