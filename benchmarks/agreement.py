"""Whether the trees' chains agree with every default: the worst R-hat over 1,000 new predictions.

    uv run python -m benchmarks.agreement

The rule for stopping was chosen on the standard problem's data sets 0 to 8.
"""

import warnings
from functools import partial

import jaxcausal as jc
from benchmarks.friedman import Problem, simulate, standard
from benchmarks.timing import timed
from jaxcausal.results.summary import summarise


def report(name: str, problem: Problem) -> None:
    """Print one data set's line."""
    fitting = partial(jc.SoftBART().fit, lags=problem.lags, seed=0, progress=False)
    with warnings.catch_warnings(record=True) as heard:
        fit, seconds = timed(fitting, problem.x, problem.y)
    summary = summarise(draws := fit.predict(problem.new))
    print(
        f"{name}: thin={fit.sampled.run.schedule.thin}, {seconds:.0f} CPU s, {len(heard)} warnings; worst "
        f"R-hat {summary['r_hat'].max():.3f}, least ESS {summary['ess'].min():.0f}, RMSE "
        f"{problem.score(draws)[0]:.3f}",
        flush=True,
    )


if __name__ == "__main__":
    for number in range(9, 14):
        report(f"Friedman's standard problem, data set {number}", standard(number))
    report("15,000 rows", simulate("A", 15_000, 0))
