"""Write the files of the current format: python -m tests.saved.write

They hold simulated data: new fits of what no earlier format could hold, and some older files saved
again. Files of an earlier format stay as they are, for every later version to open.
"""

import shutil
from pathlib import Path

import jaxcausal as jc
from jaxcausal.results.archive import FORMAT
from tests import analyses
from tests.saved import cases

NEW = "flexible events shapes splines trial"
AGAIN = (
    "own-fit pooled-fit gaps-imputed gaps-check probit-fit probit-importance process-fit "
    "process-imputed process-selection joint-fit risksets-fit matching-fit"
)

if __name__ == "__main__":
    older, folder = Path(__file__).parent / "format1", Path(__file__).parent / f"format{FORMAT}"
    folder.mkdir(exist_ok=True)
    with analyses.short_chains():
        for name in NEW.split():
            make, ask = cases.CASES[name]
            fit = make()
            for key, result in ({"fit": fit} | ask(fit)).items():
                result.save(folder / f"{name}-{key}.nc")
                result.summary().to_csv(folder / f"{name}-{key}.csv")
    for name in AGAIN.split():
        learners = cases.OWN if name == "own-fit" else None
        jc.load(older / f"{name}.nc", learners=learners).save(folder / f"{name}.nc")
        for answer in older.glob(f"{name.replace('-fit', '-*')}.csv"):
            shutil.copy(answer, folder)
