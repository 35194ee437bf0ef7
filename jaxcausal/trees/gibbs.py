"""Soft trees inside the user's own NumPyro model, as a Gibbs block beside NUTS."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import potential_energy
from numpyro.primitives import Messenger

from jaxcausal.runtime.compilation import precise
from jaxcausal.sampling.seeds import as_key
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.values.plausibility import Accept
from jaxcausal.trees.inference.kernel import Draw
from jaxcausal.trees.inference.training import Lags, Training
from jaxcausal.trees.model.state import State
from jaxcausal.trees.softbart import SoftBART


class _Supplied(dist.Distribution):
    """Holds the place of a site whose prior only `TreeGibbs` knows. It has no density to offer."""

    pytree_data_fields = ("value",)

    def __init__(self, value: ArrayLike) -> None:
        self.value = value
        super().__init__(event_shape=jnp.shape(value))

    @property
    def support(self) -> dist.constraints.Constraint:
        return dist.constraints.independent(dist.constraints.real, len(self.event_shape))

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.broadcast_to(self.value, sample_shape + self.event_shape)

    def log_prob(self, value: ArrayLike) -> Array:
        raise ValueError("A model with a Forest in it must be sampled with jc.trees.TreeGibbs.")


class _Given(Messenger):
    """Fixes the trees' sites."""

    def __init__(self, sites: dict[str, Array]) -> None:
        self.sites = sites
        super().__init__()

    def process_message(self, msg: dict) -> None:
        if msg["type"] == "sample" and msg["name"] in self.sites:
            value = self.sites[msg["name"]]
            fixed = dist.Delta(value, event_dim=jnp.ndim(value))
            msg.update(value=value, is_observed=True, fn=fixed)


class Forest:
    """A regression of `y` on soft trees of `X`, plus an offset that the user's model supplies.

    The trees own the intercept and, for a continuous `y`, the noise, with the priors of `SoftBART`.
    The offset's mean over the rows is left to them, so its covariates need no centring.

    Args:
        X: A table, in which text and categoricals are factors, or an array (row, column).
        y: The response, one value per row.
        model: The ensemble. With `family="probit"`, the offset is on the probit scale.
        lags: How many waves back each column was measured, in order or by name.
        accept: Columns, or values by column, that are real though they look like codes for unknown.
        name: The name of the observed site. The others are `<name>_noise` and `<name>_trees`, which
            is each row's forest plus the offset's mean.

    Example:
        binary = jc.trees.Forest(X, entry["smoker"], jc.SoftBART(family="probit"), name="smoker")
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        model: SoftBART | None = None,
        *,
        lags: Lags | None = None,
        accept: Accept = None,
        name: str = "y",
    ) -> None:
        model = model or SoftBART()
        self.kernel, self.name = model.model(model.family), name
        self.training = Training.of(X, y, model.family, lags, accept)
        self.start = self.kernel.init(self.training.regression, self.training.columns)

    def observe(self, offset: ArrayLike = 0.0) -> None:
        """Inside a model, declare y ~ Normal(forest + offset, noise), or its probit.

        Args:
            offset: The rest of the linear predictor: a number, or one for each row.

        Example:
            def with_known_slope():
                forest.observe(-0.02 * smoker)

            print(list(numpyro.handlers.trace(numpyro.handlers.seed(with_known_slope, 0)).get_trace()))
        """
        y, centre, scale = self.training.y, self.training.centre, self.training.scale
        if self.training.precision is np.float64 and jnp.result_type(float) != np.float64:
            raise DataError(
                f"Column {self.training.response.name!r} has the mean {centre:.6g} and the standard "
                f"deviation {scale:.3g}, so your model's single precision would lose its digits. "
                "Centre and scale it, or call numpyro.enable_x64() first."
            )
        if jnp.shape(offset) not in ((), y.shape):
            raise ValueError(f"offset must have the shape {y.shape}, not {jnp.shape(offset)}.")
        offset = jnp.broadcast_to(offset, y.shape)
        trees = numpyro.sample(f"{self.name}_trees", _Supplied(np.full_like(y, centre)))
        score = trees + (offset - offset.mean())
        if self.kernel.family == "gaussian":
            noise = numpyro.sample(f"{self.name}_noise", _Supplied(scale))
            law = dist.Normal(score, noise, validate_args=False)
        else:
            log_cdf = jax.scipy.special.log_ndtr
            law = dist.Bernoulli(logits=log_cdf(score) - log_cdf(-score))
        law.offset = offset
        numpyro.sample(self.name, law, obs=y)

    def predict(
        self, mcmc: MCMC, X: Any, *, accept: Accept = None
    ) -> Float[np.ndarray, "chain draw row"]:
        """The forest's value at new rows, to which their offset adds.

        Args:
            mcmc: NumPyro's `MCMC`, after a run with `TreeGibbs`.
            X: New rows, with the forest's columns.
            accept: Columns, or values by column, that are real though they look like codes for
                unknown.

        Returns:
            The draws, as (chain, draw, row). For a probit they are on the probit scale.

        Example:
            forest.predict(mcmc, entry[["age", "sbp"]].head(10)).mean(axis=(0, 1))
        """
        draws = jax.device_get(mcmc.get_extra_fields(group_by_chain=True)["forest"])
        linear = replace(self.kernel, family="gaussian")
        table = self.training.schema.read_new(X, self.training.table, accept)
        return self.training.means(linear, draws, table)


class GibbsState(NamedTuple):
    """The sites (unconstrained for NUTS's), both samplers' states, the forest, and the
    offset in the standardised response's units."""

    z: dict[str, Array]
    hmc_state: HMCState
    trees: State
    forest: Draw
    offset: Float[Array, " row"]
    settle: Array
    rng_key: PRNGKeyArray

    @property
    def diverging(self) -> Array:
        """Whether the last trajectory did."""
        return self.hmc_state.diverging


class TreeGibbs(MCMCKernel):
    """A kernel for `numpyro.infer.MCMC`: a sweep of the trees, then NUTS on all the other sites.

    Args:
        model: A NumPyro model that calls `forest.observe` once.
        forest: The trees.
        options: Keyword arguments of `numpyro.infer.NUTS`.

    Example:
        forest = jc.trees.Forest(entry[["age", "sbp"]], entry["memory"])
        smoker = entry["smoker"].to_numpy(float)

        def partially_linear():
            forest.observe(numpyro.sample("slope", dist.Normal(0, 0.1)) * smoker)

        gibbs = jc.trees.TreeGibbs(partially_linear, forest)
        mcmc = numpyro.infer.MCMC(gibbs, num_warmup=200, num_samples=200)
        mcmc.run(jax.random.key(0))
    """

    sample_field = "z"
    default_fields = "z", "diverging", "forest"

    def __init__(self, model: Callable[..., object], forest: Forest, **options: Any) -> None:
        self.model, self.forest = model, forest
        self.nuts = NUTS(self._given_trees, **options)
        self._fixed = f"{forest.name}_trees", f"{forest.name}_noise"

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: dict | None,
        model_args: tuple,
        model_kwargs: dict,
    ) -> GibbsState:
        """Start a chain. NumPyro's `MCMC` calls this.

        Args:
            rng_key: A JAX random key.
            num_warmup: The number of iterations that tune the sampler.
            init_params: Unconstrained starting values of the sites that NUTS samples, or None.
            model_args: The positional arguments of the NumPyro model.
            model_kwargs: The keyword arguments of the NumPyro model.

        Returns:
            The first state: trees with no splits, and NUTS's first state given them.

        Example:
            gibbs.init(jax.random.key(0), 200, None, (), {})
        """
        if jax.random.key_data(rng_key).ndim > 1:
            raise ValueError('TreeGibbs needs chain_method="sequential" or "parallel".')
        (key, nuts_key), trees = jax.random.split(rng_key), jax.device_put(self.forest.start)
        draw = self.forest.kernel.draw(trees)
        sites = self._sites(draw)
        options = model_kwargs | {"_trees": sites}
        state = self.nuts.init(nuts_key, num_warmup, init_params, model_args, options)
        offset = self._offset(state.z | sites, model_args, model_kwargs)
        return GibbsState(
            state.z | sites, state, trees, draw, offset, jnp.asarray(num_warmup // 2), key
        )

    @precise
    def sample(self, state: GibbsState, model_args: tuple, model_kwargs: dict) -> GibbsState:
        """Update the trees by one sweep, and then the other sites by one transition of NUTS.

        Args:
            state: The chain's current state.
            model_args: The positional arguments of the NumPyro model.
            model_kwargs: The keyword arguments of the NumPyro model.

        Returns:
            The next state.

        Example:
            mcmc.post_warmup_state = mcmc.last_state
            mcmc.run(jax.random.key(1))  # calls sample 200 more times
        """
        (key, tree_key), hmc = jax.random.split(state.rng_key), state.hmc_state
        kernel, data = self.forest.kernel, jax.device_put(self.forest.training.regression)
        known = (state.offset - state.offset.mean()).astype(jnp.float32)
        trees = kernel.step(as_key(tree_key), state.trees, data, hmc.i >= state.settle, known)
        draw = kernel.draw(trees)
        sites = self._sites(draw)

        options = model_kwargs | {"_trees": sites}
        energy = partial(potential_energy, self._given_trees, model_args, options)
        value, gradient = jax.value_and_grad(energy)(hmc.z)
        hmc = self.nuts.sample(
            hmc._replace(potential_energy=value, z_grad=gradient), model_args, options
        )

        offset = self._offset(hmc.z | sites, model_args, model_kwargs)
        alone = draw.coefficient.at[0].add(-offset.mean().astype(jnp.float32))
        forest = draw._replace(coefficient=alone)
        return GibbsState(hmc.z | sites, hmc, trees, forest, offset, state.settle, key)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict) -> Callable[[dict], dict]:
        """Make the function with which NumPyro's `MCMC` turns states into draws.

        Args:
            model_args: The positional arguments of the NumPyro model.
            model_kwargs: The keyword arguments of the NumPyro model.

        Returns:
            A function from a state's `z` to the sites' values, the deterministic ones included.

        Example:
            gibbs.postprocess_fn((), {})(mcmc.last_state.z)["slope"]
        """

        def constrain(z: dict) -> dict:
            sites = {name: z[name] for name in self._fixed if name in z}
            rest = {name: value for name, value in z.items() if name not in sites}
            options = model_kwargs | {"_trees": sites}
            return self.nuts.postprocess_fn(model_args, options)(rest) | sites

        return constrain

    def get_diagnostics_str(self, state: GibbsState) -> str:
        """Describe a state for NumPyro's progress bar.

        Args:
            state: The chain's current state.

        Returns:
            NUTS's number of steps, step size and acceptance rate, in words.

        Example:
            print(gibbs.get_diagnostics_str(mcmc.last_state))
        """
        return self.nuts.get_diagnostics_str(state.hmc_state)

    def _offset(self, z: dict, model_args: tuple, model_kwargs: dict) -> Float[Array, " row"]:
        model = handlers.substitute(self.model, self.postprocess_fn(model_args, model_kwargs)(z))
        site = handlers.trace(model).get_trace(*model_args, **model_kwargs).get(self.forest.name)
        if (
            not site
            or site["cond_indep_stack"]
            or site["scale"] is not None
            or not hasattr(site["fn"], "offset")
        ):
            raise ValueError(
                "The model must call forest.observe, outside any plate, mask or scale."
            )
        return site["fn"].offset / self.forest.training.scale

    def _given_trees(self, *arguments: Any, _trees: dict, **keywords: Any) -> None:
        with _Given(_trees):
            self.model(*arguments, **keywords)

    def _sites(self, draw: Draw) -> dict[str, Array]:
        """The trees' sites, in the response's units."""
        kernel, training = self.forest.kernel, self.forest.training
        score = kernel.score(draw, jax.device_put(training.regression.x))
        values = training.centre + training.scale * score, training.scale * draw.noise
        return dict(zip(self._fixed, values[: 1 + (kernel.family == "gaussian")], strict=False))
