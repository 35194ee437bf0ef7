import pytest

import jaxcausal as jc
from benchmarks.worlds import WORLDS


@pytest.fixture(scope="session")
def linear_fit():
    cohort = WORLDS["linear"].cohort(seed=1, people=4000, missing="truncate")
    return jc.GFormula(jc.GLM()).fit(cohort, seed=0, draws=200, warmup=50, chains=2, progress=False)
