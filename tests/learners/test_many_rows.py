"""The kernels' ways with many rows: in blocks, and with approximations that they correct."""

from functools import partial
from itertools import pairwise

import jax
import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.learners import Columns, Encoding, Predictors, Regression
from jaxcausal.learners.rows import MANY_ROWS, map_over_rows, sum_over_rows
from jaxcausal.learners.shapes import kernel as shapes
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import compiled, compiled_chain
from jaxcausal.runtime.hardware import footprint, vectorised
from jaxcausal.sampling.seeds import as_key
from jaxcausal.tables.values.shape import Shape
from jaxcausal.trees import SoftTreeKernel
from jaxcausal.trees.inference import block, many_rows
from jaxcausal.trees.inference.working import Approximation, Working
from tests.test_accelerator_programs import operations

ROWS = MANY_ROWS + 1000
COLUMNS = Columns(
    np.ones(3, bool), np.arange(3), np.zeros(3, int), np.arange(3) == 2, 1, shape=Shape()
)


def regression(family):
    """A bend and a treatment, with 1% of events if it is binary, and some weights of 0 and ½."""
    rng = np.random.default_rng(0)
    raw = np.vstack([rng.normal(size=(2, ROWS)), rng.random(ROWS) < 0.4])
    y = 0.4 * np.abs(raw[0]) - 0.3 * raw[2] + rng.normal(size=ROWS)
    weight = rng.choice(np.float32([0, 0.5, 1]), ROWS, p=[0.1, 0.01, 0.89])
    y = np.float32(y if family == "gaussian" else y > 2.6)
    return Regression(Encoding.of(raw)(raw), y, weight, cell=np.zeros((2, ROWS), np.float32))


def test_blocks_take_each_row_once():
    values = np.arange(22, dtype=np.float32).reshape(2, 11)
    total = sum_over_rows(lambda some, counts: (some * counts).sum(axis=1), values, 4)
    np.testing.assert_array_equal(total, values.sum(axis=1))
    np.testing.assert_array_equal(map_over_rows(lambda some: some[1], values, 4), values[1])


def test_a_sum_over_many_blocks_keeps_its_digits():
    values = np.full(50_000, 0.1, np.float32)
    assert sum_over_rows(lambda some, _: some[0], values, 1) == pytest.approx(5000, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "family"),
    [
        (jc.GLM().model("gaussian").on_fixed_data, "gaussian"),
        (jc.GLM().model("probit").on_fixed_data, "probit"),
        (SoftTreeKernel("probit", 25).on_fixed_data, "probit"),
        (shapes.ShapedKernel(SoftTreeKernel()), "gaussian"),
    ],
)
def test_an_accelerator_gets_loops_of_known_length_even_in_double_precision(kernel, family):
    data = regression(family)
    state = kernel.init(data, COLUMNS)

    def chain(key):
        step = partial(kernel.step, key, data=data, settled=jax.numpy.array(True))
        return jax.lax.scan(lambda state, _: (step(state), None), state, length=2)[0]

    with vectorised(True), jax.enable_x64(True):
        assert not operations(jax.vmap(chain), jax.random.split(as_key(0), 2))["while"]


def test_the_trees_keep_no_basis_for_many_rows():
    kernel, data = SoftTreeKernel(), regression("gaussian")
    more = jax.tree.map(lambda a: jax.ShapeDtypeStruct((*a.shape[:-1], 10**6), a.dtype), data)
    with vectorised(False):
        traced = jax.jit(kernel.step).trace(as_key(0), kernel.init(data, COLUMNS), more, True)
    assert footprint(traced.jaxpr.jaxpr) < 300e6


@pytest.mark.slow
def test_a_shape_moves_alike_in_blocks_and_whole(monkeypatch):
    kernel, data = shapes.ShapedKernel(jc.GLM().model("gaussian")), regression("gaussian")
    data = data._replace(y=np.exp(data.y / 3))
    start = kernel.init(data, COLUMNS)
    moved = []
    for most in (MANY_ROWS, ROWS):
        monkeypatch.setattr(shapes, "MANY_ROWS", most)
        moved.append(compiled(lambda *own: kernel.step(*own))(as_key(0), start, data, False))
    blocks, whole = (np.append(state.parameters, state.inner[0].coefficient) for state in moved)
    assert np.abs(moved[1].parameters).max() > 0.1
    np.testing.assert_allclose(blocks, whole, atol=2e-3)


def test_the_parabolas_are_tuned_through_warm_up_and_no_further():
    score, y = np.float32([-2, 0]), np.float32([0, 1])
    start = Approximation.around(score, Regression(None, y, np.ones(2)))
    history, tune = [single_precision(start)], jax.jit(Approximation.tune)
    for sweep in range(10):
        history.append(tune(history[-1], score + sweep + 1, y, np.float32(1), sweep >= 3))
    changed = [
        any(jax.tree.leaves(jax.tree.map(lambda a, b: np.any(a != b), *pair)))
        for pair in pairwise(history)
    ]
    assert changed == [True] * 6 + [False] * 4


@pytest.mark.slow
def test_rounding_does_not_add_up_in_the_gram_matrix_of_two_valued_columns():
    rng, rows = np.random.default_rng(0), 100_000
    values = np.float32(np.where(rng.random((3, rows)) < 0.3, 1.4, -0.6))
    data = Regression(Predictors(values, values), values[0], np.ones(rows, np.float32))
    state = SoftTreeKernel().init(data, COLUMNS)
    terms, trees = state.prior.terms, jax.tree.map(lambda leaf: leaf[0], state.trees)

    def gram(x, noise):
        offer = block.make_offer(trees, trees, jax.numpy.zeros(20), 8)
        working = Working(np.float32(5.62) * data.weight, data.y)
        return many_rows._Design(x, terms, None, None, 8).gram(offer, working, noise)[8:12, 8:12]

    found = compiled_chain(gram)(data.x, rng.standard_normal(rows, np.float32))
    exact = np.vstack([np.ones(rows), values])
    # The scaled matrix has entries of up to 62,500, which must leave its identity intact.
    np.testing.assert_allclose(found, 5.62 * exact @ exact.T, atol=4e-7 * 5.62 * rows, rtol=0)
