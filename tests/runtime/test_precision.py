"""Matrix products keep full precision, which only accelerators are asked for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcausal.runtime import hardware
from jaxcausal.runtime.compilation import compiled, compiled_chain, product

MATRIX = np.random.default_rng(0).normal(size=(121, 800)).astype(np.float32)


def asks_for_highest(function, platform):
    exported = jax.export.export(function, platforms=[platform])(MATRIX, MATRIX[0])
    return "HIGHEST" in exported.mlir_module()


def test_a_product_asks_for_the_highest_precision_except_on_a_cpu():
    assert asks_for_highest(jax.jit(product), "cuda")
    assert asks_for_highest(jax.jit(product), "tpu")
    assert not asks_for_highest(jax.jit(product), "cpu")


def test_an_entry_point_asks_for_the_highest_precision_except_on_a_cpu():
    function = compiled(jnp.matmul).jit()
    with jax.default_device(jax.devices("cpu")[0]):
        assert not asks_for_highest(function, "cpu")
        with hardware.vectorised(True):
            assert asks_for_highest(function, "cuda")


@pytest.mark.parametrize("entry_point", [jax.jit, compiled, compiled_chain])
def test_products_do_not_round_their_operands(entry_point):
    # With a single 1 in each column of `picks`, any order of summing gives the entries exactly.
    picks = np.eye(800, 64, dtype=np.float32)
    multiply = entry_point(product)
    np.testing.assert_array_equal(multiply(MATRIX, picks), MATRIX[:, :64])
    np.testing.assert_array_equal(multiply(MATRIX, picks[:, 3]), MATRIX[:, 3])
    np.testing.assert_array_equal(multiply(picks[:121, 3], MATRIX), MATRIX[3])
