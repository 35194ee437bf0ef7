import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import jaxcausal as jc
from jaxcausal.results.summary import check_convergence, slowest_first, summarise


def chains():
    """Independent, autocorrelated, stuck apart, and constant."""
    draws = np.random.default_rng(0).standard_normal((4, 1000, 4))
    draws[..., 1] = np.exp(lfilter([0.4], [1, -0.8], draws[..., 1]))
    draws[0, :, 2] += 2
    draws[..., 3] = 0.1
    return draws


def test_diagnostics_agree_with_arviz():
    draws = chains()[..., :3]
    summary, axes = summarise(draws, prob=0.9), {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(summary["r_hat"], array_stats.rhat(draws, **axes), rtol=1e-6)
    np.testing.assert_allclose(summary["ess"], array_stats.ess(draws, **axes), rtol=0.05)
    np.testing.assert_allclose(summary["mcse"], array_stats.mcse(draws, **axes), rtol=0.05)
    np.testing.assert_allclose((draws < summary["lower"].to_numpy()).mean(axis=(0, 1)), 0.05)


def test_only_the_stuck_quantity_is_named():
    with pytest.warns(jc.ConvergenceWarning, match="1 of 3 quantities.*worst is stuck"):
        check_convergence(summarise(chains()), ["free", "slow", "stuck", "constant"])


def test_the_quick_ordering_puts_the_stuck_quantity_first_and_the_constant_last():
    assert slowest_first(chains()).tolist() == [2, 1, 0, 3]


def test_too_few_draws_to_diagnose_is_a_warning_too():
    with pytest.warns(jc.ConvergenceWarning):
        check_convergence(summarise(chains()[:1, :3, :1]), ["short"])
