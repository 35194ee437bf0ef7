import gc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend

from jaxcausal.runtime.blocks import Routine, map_items
from jaxcausal.runtime.compilation import compiled
from jaxcausal.runtime.programs import STORE, Store
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from tests.chains import run_chains


@pytest.fixture
def small_store(monkeypatch):
    """An empty store with room for two programs, or for one routine's trace and its code."""
    for name, value in vars(Store(2)).items():
        monkeypatch.setattr(STORE, name, value)


def live_programs():
    gc.collect()
    return len(get_backend().live_executables())


def total(shared, item):
    return jnp.sum(shared) * item


def through_entry_point(size, entry_point=compiled(total)):  # noqa: B008
    return entry_point(np.ones(size, np.float32), np.float32(2))


def through_blocks(size, function=total):
    items = np.full(1, 2, np.float32)
    return map_items(Routine(function), np.ones(size, np.float32), items.__getitem__, 1, most=1)[0]


def through_a_new_function(size):
    return through_blocks(3, lambda shared, item: item * size)


@pytest.mark.slow
@pytest.mark.usefixtures("small_store")
@pytest.mark.parametrize("double", [through_entry_point, through_blocks, through_a_new_function])
def test_old_programs_are_let_go_and_the_users_own_are_not(double, compilations):
    users, ones = jax.jit(lambda x: jnp.sum(x) + 1), np.ones(3)
    before = live_programs()
    users(ones)
    assert live_programs() == before + 1  # Code from the cache is counted too.
    counts = []
    for size in (3, 4, 5, 6, 7, 3):
        assert np.asarray(double(size)) == 2 * size
        counts.append(live_programs())
    assert max(counts[2:]) <= counts[1]
    compilations.clear()
    users(ones)
    assert not compilations


@pytest.mark.usefixtures("small_store")
def test_the_least_recently_used_program_is_the_one_to_go(compilations):
    compiled_anew = []
    for size in (3, 4, 3, 5, 3, 4):
        compilations.clear()
        through_entry_point(size)
        compiled_anew.append(bool(compilations))
    assert compiled_anew == [True, True, False, True, False, True]


@dataclass(frozen=True)
class Count:
    by: int

    def step(self, key, state, data, settled):
        return state + self.by

    def draw(self, state):
        return state


@pytest.mark.usefixtures("small_store")
def test_a_fit_with_more_programs_than_there_is_room_for_compiles_once(compilations):
    jobs = [Job(Count(by), np.float32(0), np.float32(0)) for by in range(4)]
    for first in (True, False):
        compilations.clear()
        draws = run_chains(jobs, Run(as_key(0), Schedule(1, 0, 1, 1)))
        assert np.ravel(draws).tolist() == [0, 1, 2, 3]
        assert through_blocks(3) == 6
        assert bool(compilations) == first


def test_tasks_of_one_size_do_not_make_the_store_grow_without_end():
    store, made = Store(2), []

    def task(number):
        with store.together():
            for part in range(3):
                with store.together():
                    store.get((number, part), lambda: made.append(number) or object())

    for number in [*range(50), 49, 0]:
        task(number)
    assert (made.count(49), made.count(0)) == (3, 6)


def test_constants_and_precision_tell_programs_apart():
    power = compiled(lambda x, exponent: x**exponent, static_argnums=1)
    x = np.array(3.0)
    assert (power(x, 2), power(x, 3)) == (9, 27)

    def zero(shared, item):
        return jnp.zeros(())

    for x64, dtype in ((False, np.float32), (True, np.float64)):
        with jax.enable_x64(x64):
            assert through_blocks(3, zero).dtype == power(x, 2).dtype == dtype
