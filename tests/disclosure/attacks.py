"""Random designs with a few exposed students, and an attacker who shares no code with the product.

The attacker knows every student's groups and weight, and the distribution of scores, but no score.
"""

import re

import numpy as np
import pandas as pd

MEAN, SD, SCALES = 250, 50, ("algebra", "geometry")
KINDS = ["rare group", "missing", "across tables", "jurisdiction", "aggregate", "regression", "covariate"]


def design(seed, kind, size):
    """Students and a spec's tables, in which `size` students, marked EXPOSED, can be singled out as `kind` says."""
    rng = np.random.default_rng(seed)
    places, each = rng.integers(2, 4), rng.choice([200, 400, 1000])
    n = places * each
    row = np.arange(n)
    frame = pd.DataFrame({"ID": row, "STATE": np.array(list("ABC"))[row // each], "SCHOOL": row // 10})
    frame["STRATUM"], frame["UNIT"] = row % each // 20 % 10, row // 10 % 2
    frame["W"] = rng.uniform(0.5, 2, n) * 10.0 ** rng.integers(0, 3, places)[row // each]
    frame["SEX"], frame["HOME"] = rng.choice(["boy", "girl"], n), rng.choice(["city", "farm"], n)
    frame["BOOKS"] = rng.normal(size=n)
    exposed = rng.choice(each, size, replace=False)
    report = {"by": ["SEX", "HOME"], "achievement_levels": {"basic": 230, "proficient": 280}, "percentiles": [50]}
    if kind in ("rare group", "missing"):
        frame.loc[exposed, "SEX"] = "other" if kind == "rare group" else None
    elif kind == "across tables":
        frame["REGISTER"] = frame["SEX"]
        frame.loc[exposed, ["SEX", "REGISTER"]] = "boy", "girl"
        report["by"].append("REGISTER")
    elif kind in ("jurisdiction", "aggregate"):  # a group that is published everywhere but in one place
        frame.loc[(row >= each) & (rng.random(n) < 0.5), "HOME"] = "town"
        frame.loc[rng.choice(np.setdiff1d(np.arange(each), exposed), 20, replace=False), "HOME"] = None
        frame.loc[exposed, "HOME"] = "town"
        report["aggregates"] = {"North": ["A", "B"]} if kind == "aggregate" else {}
    elif kind == "regression":
        frame.loc[exposed, "SEX"] = "other"
        report |= {"by": ["HOME"], "regressions": [{"predictors": ["SEX", "HOME"]}]}
    else:  # the regression leaves out those who lack its covariate
        frame.loc[exposed, "BOOKS"] = np.nan
        report["regressions"] = [{"continuous": ["BOOKS"]}]
    ability = rng.normal(size=n)
    ability[exposed] = rng.choice([-1, 1], size) * rng.permutation([0.35, 0.7, 1.1, 1.5])[:size] * 0.99
    for scale in SCALES:
        for m in (1, 2):
            frame[f"{scale}{m}"] = MEAN + SD * (0.99 * ability + 0.14 * rng.normal(size=n))
    spec = {
        "data": {"id": "ID", "jurisdiction": "STATE"},
        "design": {"method": "jk2", "weight": "W", "stratum": "STRATUM", "unit": "UNIT", "school": "SCHOOL"},
        "scales": {scale: {"weight": 0.5, "plausible_values": f"{scale}*"} for scale in SCALES},
        "report": report | {"min_students": 30},
    }
    return frame.assign(EXPOSED=np.isin(row, exposed)), spec


def true_scores(frame):
    return frame.filter(regex="^(algebra|geometry)").mean(axis=1).to_numpy()


def recovered_scores(frame, report, tables, naive=False):
    """Solve the equations of every mean, difference and coefficient, on all scales, for each student's score.

    The answer is the posterior mean, given each figure's stated rounding; or if `naive`, the least-squares solution.
    """
    weight, equations = frame["W"].to_numpy(), []

    def inside(place):
        return frame["STATE"].isin(report.get("aggregates", {}).get(place, [place])) | (place == "All")

    def mean(place, variable, group):
        share = weight * (inside(place) & (variable == "All" or frame[variable] == group)).to_numpy()
        return share / share.sum()

    def step(flag):
        found = re.search(r"nearest (\S+)", flag)
        return float(found[1]) if found else 0.0

    means, steps = tables["estimates"].query("statistic == 'mean'").dropna(subset="estimate"), {}
    cells = {key: mean(*key) for key in set(zip(means["jurisdiction"], means["variable"], means["group"], strict=True))}
    for row in means.itertuples():
        steps[row.jurisdiction, row.variable, row.group, row.scale] = step(row.flag)
        equations.append((cells[row.jurisdiction, row.variable, row.group], row.estimate, step(row.flag), row.scale))
    for row in tables["comparisons"].query("statistic == 'mean' and kind == 'groups'").itertuples():
        sides = [(row.jurisdiction, row.variable, group) for group in (row.group, row.versus)]
        rounding = max(steps[(*side, row.scale)] for side in sides) if row.flag else 0.0
        equations.append((cells[sides[0]] - cells[sides[1]], row.difference, 10 * rounding, row.scale))
    for place, rows in tables["regressions"].groupby("jurisdiction") if "regressions" in tables else ():
        used = (inside(place) & frame["BOOKS"].notna()).to_numpy()
        columns = [np.ones(len(frame)) if term == "intercept" else _column(frame, term) for term in rows["term"]]
        x = np.where(used[:, None], np.column_stack(columns), 0)
        solver = np.linalg.solve((x.T * weight) @ x, x.T * weight)
        for own, row in zip(solver, rows.itertuples(), strict=True):
            equations += [(own, row.estimate, step(row.flag), row.scale)] * bool(np.isfinite(row.estimate))

    a, figures, rounding, scale = (np.array(part) for part in zip(*equations, strict=True))
    if naive:
        own = scale == "composite"
        return MEAN + np.linalg.lstsq(a[own], figures[own] - MEAN * a[own].sum(axis=1), rcond=1e-9)[0]
    # Each subscale is the student's score plus or minus a little of its own.
    side = (scale == SCALES[0]) * 1.0 - (scale == SCALES[1])
    loadings = np.hstack([SD * a, 0.07 * SD * a * side[:, None], np.diag(rounding / np.sqrt(12))])
    unknowns = np.linalg.lstsq(loadings, figures - MEAN * a.sum(axis=1), rcond=1e-11)[0]
    return MEAN + SD * unknowns[: len(frame)]


def _column(frame, term):
    name, _, group = term.partition(" = ")
    return (frame[name] == group).to_numpy(float) if group else frame[name].to_numpy()
