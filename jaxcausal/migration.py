"""What a record of format 1 lacks, filled in as that format meant it."""

from typing import Any

import numpy as np


def from_format_1(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a record of this class, as today's format has them."""
    match name:
        case "tables.Variable":
            return fields | {"ordered": True, "offset": 0.0}
        case "tables.FollowUp":
            return fields | {"accept": {}}
        case "tables.Outline":
            return fields | {"mortal": True, "event": None}
        case "tables.Cohort":
            return fields | _cohort(fields)
        case "gformula.Layout":
            return fields | _layout(fields["cohort"])
        case "gformula.Posterior":
            return fields | {"densities": None}
    return fields


def _cohort(fields: dict[str, Any]) -> dict[str, Any]:
    """It had no event, and kept no count of what it did not use."""
    empty = tuple(
        float(np.isnan(grid[list(variable.waves)][fields["measured"][list(variable.waves)]]).mean())
        for variable, grid in zip(fields["variables"], fields["values"], strict=True)
    )
    death = "survival" if fields["mortal"] else None
    deaths = int(fields["dead"][-1].sum())
    return {"event": None, "death": death, "_events": 0, "_deaths": deaths, "_empty": empty}


def _layout(cohort: Any) -> dict[str, Any]:
    """Attendance had a model at every wave, and the censored counted by the share of the interval."""
    absences = []
    for wave in range(1, len(cohort.waves)):
        absences.append(("attendance", wave))
        could = cohort.followed[wave - 1] & ~cohort.dead[wave] & (cohort.observed[wave] == 1)
        if np.any(could & cohort.measured[0] & ~cohort.measured[wave - 1] & cohort.measured[wave]):
            absences.append(("return", wave))
    return {"hazards": (), "absences": tuple(absences), "actuarial": True, "parts": None}
