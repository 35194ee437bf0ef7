"""A change in the user's own code is never missed: by compiled code, a checkpoint or a saved fit."""

import sys
import types
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist

import jaxcausal as jc
from jaxcausal.gformula.inference.tasks import list_tasks
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners import Gaussian
from jaxcausal.results.request import identify, start_run
from jaxcausal.runtime.fingerprint import fingerprint
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.seeds import as_key
from tests import analyses

HERE = sys.modules[__name__]
SETTINGS = {"start": 0.0, "shift": 0.0, "spread": 1.0}
LEVEL = 0.0


def digest(function):
    return fingerprint(function, np.zeros(5000, np.float32), x64=False).digest


def ways_to_hold(value):
    """Functions whose text is the same for any value."""

    class Slots:
        __slots__ = ("value",)

        def __call__(self, x):
            return x * self.value

    def helper(x, *, value=value):
        return x * value

    slots, module, table = Slots(), types.ModuleType("settings"), {"a": {"b": [value]}}
    slots.value = module.value = value
    # One element of a long array, which a printed program might leave out.
    array = np.where(np.arange(5000) == 2500, value, np.linspace(0, 1, 5000))
    on_device = jnp.asarray(array)
    with_rule = jax.custom_jvp(lambda x: x)
    with_rule.defjvp(lambda x, change: (x[0], change[0] * array))
    return {
        "partial": partial(lambda x, value: x * value, value=value),
        "keyword-only default": helper,
        "called function": lambda x: helper(x) + 1,
        "dict": lambda x: x * table["a"]["b"][0],
        "slots": slots,
        "module": lambda x: x * module.value,
        "array": lambda x: x * array,
        "device array": lambda x: x * on_device,
        "array in jit": lambda x: jax.jit(lambda y: y * array)(x),
        "array in a loop": lambda x: jax.lax.fori_loop(0, 2, lambda _, y: y * on_device, x),
        "array in a branch": lambda x: jax.lax.cond(x[0] > 0, lambda: on_device, lambda: x),
        "array as the result": lambda x: array,
        "array in a derivative": jax.grad(lambda x: with_rule(x).sum()),
        "branch": lambda x: jnp.sin(x) if value > 1 else jnp.cos(x),
        "printing": lambda x: jax.debug.print("{}", x) or x * value,
    }


@pytest.mark.parametrize("way", ways_to_hold(1.0))
def test_a_fingerprint_sees_the_last_digit_of_a_value_however_it_is_held(way):
    next_up = float(np.nextafter(np.float32(1), np.float32(2)))
    first, same, other = (digest(ways_to_hold(value)[way]) for value in (1.0, 1.0, next_up))
    assert first == same != other


def test_only_a_callback_that_gives_values_is_opaque():
    def nested(x):
        call = partial(jax.pure_callback, np.sin, jax.ShapeDtypeStruct((), np.float32))
        return jax.lax.cond(x > 0, call, jnp.cos, x)

    assert fingerprint(nested, np.float32(0), x64=False).opaque
    assert not fingerprint(ways_to_hold(1.0)["printing"], np.float32(0), x64=False).opaque


def test_the_users_own_priors_are_told_apart(monkeypatch):
    class Tilted(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value) + LEVEL * value

    def transformed(transform):
        return dist.TransformedDistribution(dist.Normal(), transform)

    def priors():
        ours = dist.transforms.ExpTransform(), dist.transforms.SoftplusTransform()
        return [identify(prior) for prior in (Tilted(), *map(transformed, ours))]

    before = priors()
    assert priors() == before
    monkeypatch.setattr(HERE, "LEVEL", 1.0)
    assert len({*before, priors()[0]}) == 4


def cohort():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(120) // 2, "wave": np.arange(120) % 2})
    table = table.assign(dose=rng.normal(size=120), score=rng.normal(size=120))
    return jc.Cohort(table, id="id", time="wave", treatment="dose", outcome="score")


def fit(learner, **options):
    with analyses.short_chains():
        sizes = {"draws": 8, "warmup": 8, "chains": 1, "thin": 1}
        return jc.GFormula(learner).fit(cohort(), **sizes, **analyses.QUIET, **options)


@dataclass(frozen=True)
class Own:
    """Each of its methods reads a global, and its draw is one of our classes."""

    def model(self, family):
        return self

    def init(self, data, columns):
        return np.float32(SETTINGS["start"])

    def step(self, key, state, data, settled):
        return SETTINGS["shift"] + 0.01 * jax.random.normal(key)

    def draw(self, state):
        return Gaussian(state, jnp.float32(1))

    def conditional(self, draw, x):
        return Gaussian(jnp.full(x.values.shape[1], draw.mean), SETTINGS["spread"] * draw.scale)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("own")


@pytest.fixture(scope="module")
def first(folder):
    return fit(Own(), checkpoint=folder / "chains")


@pytest.mark.parametrize("name", SETTINGS)
def test_a_checkpoint_is_refused_once_any_method_computes_something_else(
    first, folder, monkeypatch, name
):
    before = (folder / "chains").read_bytes()
    with monkeypatch.context() as patch:
        patch.setitem(SETTINGS, name, 2.0)
        with pytest.raises(ValueError, match="computed something else"):
            fit(Own(), checkpoint=folder / "chains")
    assert (folder / "chains").read_bytes() == before
    analyses.assert_same(fit(Own(), checkpoint=folder / "chains"), first)


def test_a_refit_uses_a_changed_global_and_otherwise_compiles_nothing(
    first, monkeypatch, compilations
):
    analyses.assert_same(fit(Own()), first)
    assert not compilations
    monkeypatch.setitem(SETTINGS, "shift", 3.0)
    np.testing.assert_allclose(fit(Own()).posterior.fitted - first.posterior.fitted, 3, atol=1e-5)


def test_an_earlier_fit_keeps_its_own_value_or_refuses(first, monkeypatch):
    own = first.pointwise("score")
    monkeypatch.setitem(SETTINGS, "spread", 50.0)
    assert first.pointwise("score").equals(own)
    for question in partial(first.compare, {}, progress=False), first.histories:
        with pytest.raises(ValueError, match=r"Own\(\), no longer computes what it did"):
            question(seed=0)
    monkeypatch.undo()
    assert 0.7 < first.histories(seed=0)["score"].std() < 1.3


def test_a_draw_that_holds_our_classes_loads_but_not_with_another_spread(
    first, folder, monkeypatch
):
    first.save(path := folder / "fit.nc")
    loaded = jc.load(path, learners=Own())
    assert all(type(draw) is Gaussian for draw in loaded.posterior.draws)
    assert loaded.idata.equals(first.idata)
    monkeypatch.setitem(SETTINGS, "spread", 1.1)
    with pytest.raises(ValueError, match="does not reproduce"):
        jc.load(path, learners=Own())


def test_code_outside_jax_takes_no_checkpoint_and_is_compiled_afresh(tmp_path):
    class Outside(Own):
        def step(self, key, state, data, settled):
            shift = np.float32(SETTINGS["shift"])
            return jax.pure_callback(lambda: shift, state)

    with pytest.raises(ValueError, match="could not tell whether this model had changed"):
        fit(Outside(), checkpoint=tmp_path / "chains")
    with pytest.raises(ValueError, match="could not tell"):
        start_run(np.sin, as_key(0), Schedule(1, 1, 1, 1), False, tmp_path / "chains")
    assert not list(tmp_path.iterdir())
    learners = dict.fromkeys(["dose", "score", "attendance"], Outside())
    one, other = (list_tasks(Layout(cohort()), learners)[0].model for _ in range(2))
    assert one != other


def test_a_fit_refuses_once_what_its_compiled_code_reads_has_changed():
    class Outside(Own):
        def conditional(self, draw, x):
            spread = jax.pure_callback(lambda: spreads[0], draw.scale, vmap_method="sequential")
            return Gaussian(jnp.full(x.values.shape[1], draw.mean), spread)

    spreads = np.ones(1, np.float32)
    fitted = fit({"score": Outside(), "dose": Own(), "attendance": Own()})
    assert fitted.pointwise("score")
    spreads[0] = 2
    for question in partial(fitted.compare, {}, seed=0), lambda: fitted.idata, fitted.extend:
        with pytest.raises(ValueError, match=r"score\[0\], no longer computes"):
            question()


def test_a_pooled_learner_is_pooled_even_if_its_models_are_never_equal():
    class Kernel(Own):
        __eq__, __hash__ = object.__eq__, object.__hash__

    learner = types.SimpleNamespace(model=lambda family: Kernel(), formula="dose", pooled=True)
    learners = dict.fromkeys(["dose", "attendance"], Own()) | {"score": learner}
    assert max(len(task.equations) for task in list_tasks(Layout(cohort()), learners)) == 2
    learner.formula = None
    with pytest.raises(ValueError, match="needs a formula"):
        list_tasks(Layout(cohort()), learners)


def level(x):
    return dist.Normal(numpyro.sample("level", dist.Normal(LEVEL, 0.001)))


def fit_level(**options):
    return fit({"score": jc.NumPyroLearner(level), "dose": Own(), "attendance": Own()}, **options)


@pytest.mark.slow
def test_a_numpyro_learner_resumes_in_another_process_until_its_global_changes(
    tmp_path, monkeypatch, compilations
):
    path = tmp_path / "chains"
    code = "import sys; from tests.test_own_code import *; fit_level(checkpoint=sys.argv[1])"
    assert analyses.run_python(code, path, environment={"PYTHONHASHSEED": "1"}).wait() == 0
    resumed = fit_level(checkpoint=path)
    analyses.assert_same(fit_level(), resumed)
    compilations.clear()
    assert np.abs(fit_level().sites("score[1]")["level"]).max() < 0.01
    assert not compilations
    monkeypatch.setattr(HERE, "LEVEL", 5.0)
    with pytest.raises(ValueError, match="computed something else"):
        fit_level(checkpoint=path)
    assert np.abs(fit_level().sites("score[1]")["level"] - 5).max() < 0.01
