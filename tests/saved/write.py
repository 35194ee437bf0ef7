"""Write the files of the current format, once: python -m tests.saved.write

They hold simulated data. Files of an earlier format stay as they are, for every later version to open.
"""

from pathlib import Path

from jaxcausal.results.archive import FORMAT
from tests import analyses

if __name__ == "__main__":
    folder = Path(__file__).parent / f"format{FORMAT}"
    folder.mkdir()
    for name in ("trees", "gformula", "weibull", "indication"):
        for key, result in analyses.analyse(name, draws=8, warmup=100, chains=1).items():
            if key != "imputed":
                result.save(folder / f"{name}-{key}.nc")
                result.summary().to_csv(folder / f"{name}-{key}.csv")
