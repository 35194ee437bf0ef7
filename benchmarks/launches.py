"""Compile each model's sweep for an H100, with no GPU present, and count what a sweep asks of one.

    JAX_PLATFORMS=cpu uv run --extra cuda python -m benchmarks.launches [--models gformula ...]

A *launch* is a kernel, a copy or a call of a library. A *wait* is a loop's test or a branch, for which
the host must hear from the device. A loop of unknown length counts as one trip, and a branch as its
longest alternative. So NUTS counts as one gradient, with the work before and after it.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest import mock

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

from benchmarks.analyses import ANALYSES, quietly
from jaxcausal.runtime.compilation import compiled_chain
from jaxcausal.runtime.hardware import vectorised
from jaxcausal.sampling import chains

CHAINS = 4
_LAUNCHES = {
    "fusion",
    "fusion-start",
    "custom-call",
    "copy",
    "sort",
    "scatter",
    "triangular-solve",
    "cholesky",
}


class Sweep(NamedTuple):
    """One sweep of a family of chains, side by side, and whether it is in double precision."""

    name: str
    kernel: chains.Kernel
    function: Callable
    arguments: tuple
    x64: bool

    @classmethod
    def of(cls, jobs: list[chains.Job], each: int) -> Self:
        """For `each` chains of every job."""
        kernel, count = jobs[0].kernel, len(jobs) * each
        common, own = chains._divide([job.data for job in jobs])

        def sweep(key: jax.Array, state: Any, own: Any, common: Any, settled: jax.Array) -> Any:
            return kernel.step(key, state, chains.unite(common, own), settled)

        block = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), (jobs[0].state, own[0])
        )
        return cls(
            f"{type(kernel).__name__}({getattr(kernel, 'family', '')}), {count} chains",
            kernel,
            jax.vmap(sweep, (0, 0, 0, None, None)),
            (jax.random.split(jax.random.key(0), count), *block, common, np.True_),
            jax.enable_x64.value,
        )


class _Planned(Exception):
    """Ends a fit when its chains are about to run, and carries their sweeps."""


def planned_sweeps(fit: Callable[[], object], each: int) -> list[Sweep]:
    """The sweeps that a fit would run, with `each` chains for every job. None is run."""
    families_of = chains.families_of

    def stop(jobs: list[chains.Job]) -> None:
        raise _Planned([Sweep.of(list(own.values()), each) for own in families_of(jobs)])

    try:
        with mock.patch.object(chains, "families_of", stop):
            fit()
    except _Planned as planned:
        return planned.args[0]
    raise RuntimeError("The fit ran no chains.")


def count_work(program: str) -> Counter[str]:
    """The loops, launches and waits in one run of a compiled program, from its text."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", program, re.S | re.M))

    def of(name: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for operation, rest in re.findall(r"= .*? ([a-z-]+)\((.*)", bodies[name]):
            if operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                inner = of(re.findall(r"body=%([\w.-]+)", rest)[0])
                for kind, count in inner.items():
                    total[kind] += count * (int(trips[1]) if trips and "loops" not in kind else 1)
                total.update(["loops"] if trips else ["loops", "unknown loops", "waits"])
            elif operation == "conditional":
                listed = " ".join(re.findall(r"_computations?=(\{.*?\}|\S+)", rest))
                branches = map(of, re.findall(r"%([\w.-]+)", listed))
                total += max(branches, key=lambda own: own["launches"]) + Counter(waits=1)
            elif operation == "call":
                total += of(re.findall(r"to_apply=%([\w.-]+)", rest)[0])
            else:
                total["launches"] += operation in _LAUNCHES
        return total

    return of(re.findall(r"^ENTRY %(\S+)", program, re.M)[0])


def compile_for_h100(function: Callable, arguments: tuple) -> str:
    """The text of the compiled program."""
    description = Path(__file__).with_name("h100.txtpb").read_text()
    (device,) = get_topology_desc(
        platform="cuda", target_config=description, topology="1x1x1"
    ).devices
    sharding = jax.sharding.make_single_device_sharding(device)
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        jax.eval_shape(lambda: arguments),
    )
    with vectorised(True):
        return compiled_chain(function).jit().lower(*shapes).compile().as_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ANALYSES, default=list(ANALYSES))
    print(f"JAX {jax.__version__}")
    for model in parser.parse_args().models:
        # NUTS makes a job of each chain, after a search for the mode that the CPU does best its own way.
        nuts = model in ("weibull", "indication")
        exact = {"steady": True} if model == "indication" else {}
        fit = partial(quietly, ANALYSES[model](1, **exact), seed=0, chains=CHAINS)
        with vectorised(not nuts):
            sweeps = planned_sweeps(fit, 1 if nuts else CHAINS)
        for name, _, sweep, arguments, x64 in sweeps:
            with jax.enable_x64(x64):
                work = count_work(compile_for_h100(sweep, arguments))
            print(
                f"{model}, {name}: {work['loops']} loops, {work['unknown loops']} of unknown length; "
                f"{work['launches']:,} launches; {work['waits']:,} waits",
                flush=True,
            )


if __name__ == "__main__":
    main()
