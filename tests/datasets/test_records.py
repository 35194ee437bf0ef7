import numpy as np
import pytest

import jaxcausal as jc

SETTINGS = {"seed": 0, "people": 20_000, "window": 12, "horizon": 12, "fixed": 0, "varying": 0}


@pytest.mark.parametrize(("rate", "busiest"), [("falling", 0), ("humped", 1), ("rising", 2)])
def test_the_rate_of_indication_takes_its_course(rate, busiest):
    days = jc.datasets.indication_study(**SETTINGS, indicated=0.1, rate=rate).indicated
    assert np.histogram(days.dropna(), [0, 4, 8, 11.5])[0].argmax() == busiest


def test_the_truth_is_that_of_the_lives_when_a_spell_fades_and_deaths_come_early():
    study = jc.datasets.indication_study(
        **SETTINGS, censored=0, kappa=2.0, fading=3.0, early_deaths=4.0
    )
    people = study.table.groupby("id").last()[study.indicated < 12]
    lived = (people["died"] == 0) | (people["stop"] > study.indicated[people.index] + 12)
    arms = lived.groupby(people["on_drug"]).agg(["mean", "sem"])
    truth = study.truth(seed=1)["truth"].to_numpy()[[2, 1]]
    assert np.all(np.abs(arms["mean"] - truth) < 4 * arms["sem"])
