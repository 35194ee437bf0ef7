"""Seeds, as JAX's keys and as NumPy's generators."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

type Seed = int | PRNGKeyArray


def as_key(seed: Seed) -> PRNGKeyArray:
    """The key for an integer or a JAX key. Philox compiles three times faster than the default."""
    if isinstance(seed, int | np.integer) and not isinstance(seed, bool):
        seed = jax.random.key(int(seed))
    elif not isinstance(seed, jax.Array) or jax.random.key_data(seed).ndim != 1:
        raise TypeError(f"seed must be an integer or one JAX key, not {seed!r}.")
    return jax.random.wrap_key_data(jax.random.bits(seed, (2,), jnp.uint32), impl="philox4x32")


def plain_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """The default kind of key, which is the only one that some of NumPyro's samplers accept."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def as_generator(seed: Seed) -> np.random.Generator:
    """A NumPy generator for an integer or a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(seed))))
