# /// script
# requires-python = ">=3.12"
# dependencies = ["pygformula==1.1.8"]  # the two later releases cannot be imported
# ///
"""pygformula's side of pygformula_peer: CPU seconds per bootstrap replicate, and its estimate."""

import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

# On import it asks for a Qt window, which a machine without a screen cannot give.
with mock.patch("matplotlib.use"):
    from pygformula import ParametricGformula
    from pygformula.interventions import threshold

REPLICATES = 3


def analyse(replicates: int) -> tuple[float, float]:
    started = time.process_time()
    model = ParametricGformula(
        obs_data=pd.read_csv("table.csv"),
        id="id",
        time_name="wave",
        basecovs=["age"],
        covnames=["risk", "dose"],
        covtypes=["normal", "normal"],
        covmodels=["risk ~ age + lag1_risk + lag1_dose", "dose ~ age + risk + lag1_dose"],
        outcome_name="score",
        outcome_type="continuous_eof",
        ymodel="score ~ age + risk + dose + lag1_risk + lag1_dose + lag2_risk + lag2_dose",
        int_descript=["cap"],
        Intervention1_dose=[threshold, [-np.inf, 0.5]],
        nsamples=replicates,
    )
    model.fit()
    effect = model.summary_dict["gformula_results"].filter(regex="(?i)mean difference").iloc[1, 0]
    return time.process_time() - started, effect


if __name__ == "__main__":
    analyse(0)
    (alone, effect), (together, _) = analyse(0), analyse(REPLICATES)
    Path("result.txt").write_text(f"{(together - alone) / REPLICATES} {effect}")
