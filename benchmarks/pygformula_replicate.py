# /// script
# requires-python = ">=3.12"
# dependencies = ["pygformula==1.2.0"]
# ///
"""pygformula's side of pygformula_peer: CPU seconds per bootstrap replicate, and its estimate."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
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
    return time.process_time() - started, model.summary_dict["gformula_results"][
        "Mean Difference(MD)"
    ].iloc[1]


if __name__ == "__main__":
    analyse(0)
    (alone, effect), (together, _) = analyse(0), analyse(REPLICATES)
    Path("result.txt").write_text(f"{(together - alone) / REPLICATES} {effect}")
