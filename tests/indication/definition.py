"""The model's likelihood from its definition, one person and period at a time, in plain NumPy."""

import jax
import numpy as np
from scipy import special

import jaxcausal as jc

passage = jax.jit(jc.indication.first_passage)


def baseline(fit, draw, scale, shape):
    """The baseline's log hazard at some times, and its integral up to each by quadrature."""
    data, departure = fit.posterior.design.data, fit.posterior.parameters.outcome.departure

    def log_hazard(times):
        weibull = np.log(shape / scale) + (shape - 1) * np.log(times / scale)
        if departure is None:
            return weibull
        grid, logs = data.clock.spline.log_times, np.log(times / data.hazard.time)
        bend = departure.weights[0, draw] @ data.clock.spline.basis
        beyond = np.maximum(logs - grid[-1], 0) * np.diff(bend)[-1] / np.diff(grid)[-1]
        return weibull + np.interp(logs, grid, bend) + beyond

    logs = np.linspace(-40, np.log(fit.model.window + fit.model.horizon), 200_001)
    density = np.exp(log_hazard(np.exp(logs)) + logs)
    total = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(logs)))
    return log_hazard, lambda times: np.interp(np.log(np.maximum(times, 1e-30)), logs, total)


def by_definition(fit, draw, people):
    """For the first people, the likelihood of being indicated in each period, and never.

    The terms must be plain columns, and rows must start where periods do.
    """
    model, at = fit.model, fit.idata.posterior.isel(chain=0, draw=draw)
    step, count = model.step, round((model.window + model.horizon) / model.step)
    periods, table = np.arange(count), fit.followup.table.assign(Intercept=1)
    groups = [rows for _, rows in table[table["id"] <= people].groupby("id")]
    daily = [
        rows.iloc[np.searchsorted(rows["start"], step * periods, "right") - 1] for rows in groups
    ]

    def predictor(name):
        slopes = at[name].to_series() if name in at else at["indication"].to_series()[:0]
        slopes = slopes[slopes.index.isin(table.columns)]
        return np.array([own[slopes.index].to_numpy(float) @ slopes.to_numpy() for own in daily])

    trend = fit.posterior.parameters.trend[0, draw] @ fit.posterior.design.data.clock.trend
    with jax.enable_x64(True):
        chances = np.exp(passage(predictor("indication") + trend[:count], float(at["rho"])))
    given = special.expit(predictor("assignment"))
    # Kappa is that at the mean terms.
    typical = sum(
        float(own) * table[str(own["after_term"].item())].mean() for own in at.get("after", [])
    )
    risk, change = np.exp(predictor("hazard")), np.exp(predictor("after") - typical)
    log_hazard, cumulative = baseline(fit, draw, float(at["scale"]), float(at["shape"]))
    course = np.ones(count)
    if "spell" in at:
        course += np.expm1(float(at["spell"])) * np.exp(-step * periods / float(at["fading_time"]))
    course *= np.exp(float(at["kappa"])) / course[: round(model.horizon / step)].mean()

    out = np.zeros((people, count + 1))
    for k, rows in enumerate(groups):
        end, died = rows["stop"].max(), rows["died"].any()
        exposure = np.diff(cumulative(np.minimum(step * np.arange(count + 1), end)))
        last = int(np.ceil(end / step)) - 1

        def survival(period, drug=1.0, k=k, end=end, died=died, exposure=exposure, last=last):
            ratio = np.where(periods < period, 1, drug * change[k] * np.roll(course, period))
            at_exit = risk[k, last] * ratio[last] * np.exp(log_hazard(end))
            return at_exit**died * np.exp(-np.sum(risk[k] * ratio * exposure))

        if rows["on_drug"].any():
            t = round(rows.loc[rows["on_drug"] == 1, "start"].min() / step)
            out[k, t] = chances[k, t] * given[k, t] * survival(t, np.exp(float(at["tau"])))
        else:
            for t in range(last + 1):
                out[k, t] = chances[k, t] * (1 - given[k, t]) * survival(t)
            out[k, count] = chances[k, last + 1 :].sum() * survival(count)
    return out
