# /// script
# requires-python = ">=3.12"
# dependencies = ["pygformula==1.1.8"]  # the two later releases cannot be imported
# ///
"""pygformula's side of long_records: CPU seconds per bootstrap replicate, and its risks."""

import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

# On import it asks for a Qt window, which a machine without a screen cannot give.
with mock.patch("matplotlib.use"):
    import pygformula.parametric_gformula.parametric_gformula as gformula
    from pygformula.interventions import static

REPLICATES = 2
PAST = "age + male + wave + lag1_marker + lag1_flare + lag1_treated + lag_cumavg1_treated"

if __name__ == "__main__":
    table, replicate, seconds = pd.read_csv("table.csv"), gformula.Bootstrap, []
    waves = table["wave"].max() + 1

    def timed(*arguments: object, **keywords: object) -> object:
        started = time.process_time()
        result = replicate(*arguments, **keywords)
        seconds.append(time.process_time() - started)
        return result

    gformula.Bootstrap = timed
    model = gformula.ParametricGformula(
        obs_data=table,
        id="id",
        time_name="wave",
        basecovs=["age", "male"],
        covnames=["marker", "flare", "treated"],
        covtypes=["normal", "binary", "binary"],
        covmodels=[
            f"marker ~ {PAST}",
            f"flare ~ {PAST} + marker",
            f"treated ~ {PAST} + marker + flare",
        ],
        outcome_name="died",
        outcome_type="survival",
        ymodel=f"died ~ {PAST} + marker + flare + treated",
        int_descript=["never", "always"],
        Intervention1_treated=[static, np.zeros(waves)],
        Intervention2_treated=[static, np.ones(waves)],
        nsamples=REPLICATES,
    )
    model.fit()
    risks = model.summary_dict["gformula_results"].filter(regex="g-form risk").iloc[-3:, 0]
    Path("result.txt").write_text(" ".join(map(str, [np.mean(seconds), *risks])))
