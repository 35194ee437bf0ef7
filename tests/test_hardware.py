"""Every model on other hardware: as an accelerator batches it, on several devices, in two processes."""

import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.runtime import blocks, hardware, programs
from tests import analyses
from tests.sampling import test_screened

pytestmark = pytest.mark.slow

SHORT = {"draws": 7, "warmup": 60, "chains": 3}


class Lowering:
    """Stands in for a compiled program, and lowers it for CUDA on its first call."""

    def __init__(self, function, lowered):
        self.function, self.lowered = function, lowered

    def __call__(self, *arguments):
        if self not in self.lowered:
            exported = jax.export.export(self.function, platforms=["cuda"])(*arguments)
            self.lowered[self] = exported.mlir_module()
        return self.function(*arguments)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcausal.SupportWarning")
def test_the_accelerators_programs_lower_for_cuda_and_agree_with_the_threaded_ones(monkeypatch):
    first_fits = {}

    def run():
        # Chains magnify rounding, so only their first sweeps can agree.
        results = {}
        for name in analyses.MODELS:
            found = analyses.analyse(name, draws=2, warmup=1, thin=1, chains=2)
            if name == "indication":
                # One trajectory magnifies the rounding of its float32 gradient, which is compared in
                # test_accelerator_paths.py. So here both sides answer for the same draws.
                with analyses.short_chains():
                    found = analyses.answers(
                        name, replace(first_fits.setdefault(name, found["fit"]))
                    )
            results |= {(name, key): result.idata for key, result in found.items()}
            if name == "gformula":
                assert len(found["fit"].histories(seed=0))
        saved = Path(__file__).parent / "saved" / "format2"
        shaped, trial = (jc.load(saved / f"{name}-fit.nc") for name in ("shapes", "trial"))
        with analyses.short_chains():
            effects = shaped.compare({"cap": jc.Threshold(upper=2)}, people=512, **analyses.QUIET)
            options = {"competing": "removed", "people": 512, **analyses.QUIET}
            estimators = trial.cross_check({"soon": jc.GracePeriod(1)}, **options)
        return results | {
            ("trial", "estimators"): estimators.idata,
            ("shapes", "coefficients"): shaped.coefficients().idata,
            ("shapes", "effects"): effects.idata,
        }

    threaded, lowered, jit = run(), {}, programs.EntryPoint.jit
    monkeypatch.setattr(programs.EntryPoint, "jit", lambda self: Lowering(jit(self), lowered))
    for module in (programs, blocks):
        monkeypatch.setattr(module, "STORE", programs.Store(1000))
    with hardware.vectorised(True):
        vectorised = run()
        assert test_screened.sample(1.5) is not None

    entry_points = {
        value.__name__
        for path, module in list(sys.modules.items())
        if path.startswith("jaxcausal.")
        for value in vars(module).values()
        if isinstance(value, programs.EntryPoint)
    }
    assert {own.function.__name__ for own in lowered} == entry_points | {"block"}
    text = "\n".join(lowered.values())
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)|lapack", text)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert len(products) > 100
    assert all("HIGHEST" in line for line in products)
    for key, tree in threaded.items():
        for group in {"posterior", "log_likelihood"} & set(tree.children):
            for name, values in tree[group].items():
                np.testing.assert_allclose(
                    vectorised[key][group][name], values, 0.005, 0.005, err_msg=f"{key} {name}"
                )


SPREAD = """
import sys
import jax

folder, names, *cluster = sys.argv[1:]
if cluster:
    address, process = cluster
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
from jaxcausal.runtime.blocks import Blocks
from tests import analyses

call, shards = Blocks.__call__, set()

def counted(self, *arguments):
    result = call(self, *arguments)
    shards.update(shard.device for shard in jax.tree.leaves(result)[0].addressable_shards)
    return result

Blocks.__call__ = counted
for name in names.split():
    found = analyses.analyse(name, draws=7, warmup=60, chains=3, checkpoint=f"{folder}/{name}")
    for key, result in found.items():
        result.save(f"{folder}/{name} {key} {jax.process_index()}.nc")
assert shards == set(jax.local_devices()) and len(shards) > 1
if cluster:
    import pytest

    with pytest.raises(ValueError, match="processes differ"):
        analyses.analyse("linear", seed=jax.process_index())
"""


def assert_as_on_one_device(folder, names, processes):
    for name in names.split():
        for key, result in analyses.analyse(name, **SHORT).items():
            for process in range(processes):
                analyses.assert_same(jc.load(folder / f"{name} {key} {process}.nc"), result)


@pytest.mark.long
def test_several_devices_give_one_devices_results(tmp_path):
    names, devices = "linear trees indication", {"JAX_NUM_CPU_DEVICES": "2"}
    assert analyses.run_python(SPREAD, tmp_path, names, environment=devices).wait() == 0
    assert_as_on_one_device(tmp_path, names, 1)


def test_two_processes_share_the_chains_and_give_one_devices_results(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    names, devices = "linear weibull", {"JAX_NUM_CPU_DEVICES": "2"}
    processes = [
        analyses.run_python(SPREAD, tmp_path, names, address, k, environment=devices)
        for k in (0, 1)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert_as_on_one_device(tmp_path, names, 2)
    chains = [np.load(tmp_path / name)["index"][:, 0] for name in ("weibull", "weibull.1")]
    assert [sorted(own) for own in chains] == [[0, 2], [1]]


CACHED = """
import logging, sys
from tests import analyses

log = logging.getLogger("jax._src.compiler")
log.setLevel(logging.DEBUG)
log.addHandler(logging.StreamHandler(sys.stdout))
log.propagate = False
for name in ("gformula", "trees", "weibull", "indication"):
    analyses.analyse(name, draws=10, warmup=10, chains=2, seed=int(sys.argv[1]))
"""


@pytest.mark.long
def test_a_second_process_with_another_seed_compiles_nothing():
    def lookups(seed):
        """Whether each program was in the run's cache, by its key there."""
        options = {"environment": {"PYTHONHASHSEED": seed}, "stdout": subprocess.PIPE, "text": True}
        process = analyses.run_python(CACHED, seed, **options)
        log = process.communicate()[0].lower()
        assert process.returncode == 0
        return {key: found for found, key in re.findall(r"cache (hit|miss) .* key '(.*)'", log)}

    first, second = lookups("1"), lookups("2")
    assert len(second) > 20
    # Other tests fill the cache too, so the second process must ask only for what the first did.
    assert second.keys() <= first.keys()
    assert set(second.values()) == {"hit"}
