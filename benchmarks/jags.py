"""Running a JAGS model as a peer. It needs Debian's `jags` and `r-cran-rjags`."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcausal.results.summary import summarise

_SCRIPT = """
suppressMessages(library(rjags)); load.module("glm", quiet = TRUE)
set <- source("data.R")$value
seeded <- function(k) c(set$start, .RNG.name = "base::Mersenne-Twister", .RNG.seed = k)
start <- lapply(seq_len({chains}), seeded)
model <- jags.model("model.bug", set$data, start, {chains}, n.adapt = 0, quiet = TRUE)
clock <- function() sum(proc.time()[1:2])
began <- clock()
invisible(adapt(model, {warmup}, end.adaptation = TRUE, progress.bar = "none"))
draws <- coda.samples(model, c({names}), {draws}, progress.bar = "none")
cat(clock() - began)
write.csv(as.matrix(draws), "draws.csv", row.names = FALSE)
"""


def _as_r(arrays: Mapping[str, object]) -> str:
    def one(value: np.ndarray) -> str:
        numbers = ",".join(map(repr, value.ravel(order="F").tolist())).replace("nan", "NA")
        return (
            f"array(c({numbers}), c{(*value.shape, 1)[: max(value.ndim, 2)]})"
            if value.ndim > 1
            else f"c({numbers})"
        )

    return f"list({', '.join(f'{k} = {one(np.asarray(v, float))}' for k, v in arrays.items())})"


def run_jags(
    model: str,
    data: Mapping[str, object],
    start: Mapping[str, object],
    names: Sequence[str],
    *,
    warmup: int,
    draws: int,
    chains: int = 2,
) -> tuple[pd.DataFrame, float]:
    """The summary of the named nodes, and the CPU seconds of sampling, without building the graph."""
    with tempfile.TemporaryDirectory() as name:
        folder, quoted = Path(name), ", ".join(f'"{node}"' for node in names)
        (folder / "model.bug").write_text(model)
        (folder / "data.R").write_text(f"list(data = {_as_r(data)}, start = {_as_r(start)})")
        (folder / "run.R").write_text(
            _SCRIPT.format(chains=chains, warmup=warmup, draws=draws, names=quoted)
        )
        seconds = float(subprocess.check_output(["Rscript", "run.R"], cwd=folder).split()[-1])
        table = pd.read_csv(folder / "draws.csv")
    return summarise(table.to_numpy().reshape(chains, draws, -1)).set_axis(table.columns), seconds
