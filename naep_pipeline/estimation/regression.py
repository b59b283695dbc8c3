"""Linear and logistic regression on plausible values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation.groups import SEPARATOR, categories, form_groups, numbers
from naep_pipeline.estimation.options import Regression, ReportOptions
from naep_pipeline.estimation.rules import SUPPRESSED, Counts
from naep_pipeline.estimation.statistic import estimate_replicated, value_count
from naep_pipeline.estimation.tables import Sampled, Values
from naep_pipeline.parallel import chunks, threads

MAX_TERMS = 200
_NEWTON_STEPS = 30


@threads()
def regress(values: Values, assessment: Assessment, design: DesignOptions, report: ReportOptions) -> pd.DataFrame:
    """The coefficients of each model in `report.regressions`, for every jurisdiction.

    A student with a missing or excluded answer to a model's variable is left out of that model.
    """
    sampled = Sampled(values, assessment, design, report)
    populations = form_groups(assessment, [], report).populations
    parts = [model.fit(sampled, part.name, part.rows) for model in read_models(sampled) for part in populations]
    return pd.concat(parts, ignore_index=True)


def read_models(sampled: Sampled) -> list["RegressionModel"]:
    models = [RegressionModel.read(sampled, options) for options in sampled.report.regressions]
    names = [model.name for model in models]
    if len(set(names)) < len(names):
        raise InputError(f"[report] regressions: two are called {max(names, key=names.count)!r}. Give each a name.")
    return models


@dataclass(frozen=True, eq=False)
class RegressionModel:
    """outcome: `(n_students, n_values)`. factors: each categorical predictor's codes and labels."""

    options: Regression
    name: str
    scale: str
    outcome: Floats
    factors: dict[str, tuple[Integers, list[str]]]
    continuous: Floats
    scales: list[str]

    @property
    def logistic(self) -> bool:
        return self.options.outcome is not None or self.options.at_or_above is not None

    @staticmethod
    def read(sampled: Sampled, options: Regression) -> "RegressionModel":
        students, report = sampled.assessment.students, sampled.report
        scales = [sampled.scale(name, "regressions") for name in options.predictor_scales]
        if options.outcome:
            codes, labels = categories(students, options.outcome, report.exclude_groups)
            event = np.where(codes < 0, np.nan, codes == _position(str(options.event), labels, options.outcome))
            outcome = np.broadcast_to(event[:, None], (len(event), value_count(sampled, scales)))
            scale, title = SEPARATOR.join(scales), f"{options.outcome} = {options.event}"
        else:
            scale = title = sampled.scale(options.scale, "regressions")
            value_count(sampled, [scale, *scales])
            outcome, cut = sampled.values[scale], options.at_or_above
            if cut is not None:
                title = f"{scale} at or above {cut}"
                if isinstance(cut, str):
                    _position(cut, list(report.achievement_levels), "achievement_levels")
                    cut = report.achievement_levels[cut]
                outcome = (outcome >= cut).astype(float)
        factors = {name: categories(students, name, report.exclude_groups) for name in options.categorical}
        for name, group in options.reference.items():
            _position(group, factors[name][1] if name in factors else [], name)
        continuous = np.array([numbers(students, name) for name in options.continuous]).reshape(-1, len(students)).T
        name = options.name or f"{title} ~ {' + '.join([*factors, *options.continuous, *scales]) or 1}"
        return RegressionModel(options, name, scale, outcome, factors, continuous, scales)

    def fit(self, sampled: Sampled, jurisdiction: str, rows: Integers) -> pd.DataFrame:
        rows, terms, fixed, counts = self.design(sampled, rows)

        def replicated(m: int, weights: Floats) -> Floats:
            predictors = np.column_stack([fixed, *(sampled.values[scale][rows, m] for scale in self.scales)])
            return fit_coefficients(predictors, self.outcome[rows, m], weights, self.logistic)

        columns = estimate_replicated(sampled, replicated, rows, self.outcome.shape[1], counts, bool(self.scale))
        labels = {"jurisdiction": jurisdiction, "scale": self.scale, "model": self.name, "term": terms}
        return pd.DataFrame(labels | columns)

    def design(self, sampled: Sampled, rows: Integers) -> tuple[Integers, list[str], Floats, Counts]:
        """The students who have every variable, the terms, the columns of those that are no scale, and the counts."""
        known = [np.isfinite(self.outcome[rows, 0]), *np.isfinite(self.continuous[rows]).T]
        rows = rows[np.all(known + [codes[rows] >= 0 for codes, _ in self.factors.values()], axis=0)]
        whole = sampled.rules.count(rows, np.zeros((len(rows), 1), np.int32), 1)
        dummies: list[Floats] = [np.ones(len(rows))]
        counts, terms = [whole[np.zeros(1, int)]], ["intercept"]
        for term, dummy, own, baseline in self._dummies(sampled, rows):
            counts[0].flags[:] |= baseline & SUPPRESSED  # the intercept is the reference group's result
            terms.append(term)
            dummies.append(dummy)
            counts.append(own)
        slopes = [*self.options.continuous, *self.scales]
        columns = np.column_stack([*dummies, self.continuous[rows]])
        return rows, terms + slopes, columns, Counts.joined(counts + [whole] * len(slopes))

    def _dummies(self, sampled: Sampled, rows: Integers) -> Iterator[tuple[str, Floats, Counts, int]]:
        """Each contrast's name, column and counts, and the flags of its reference group."""
        for name, (codes, labels) in self.factors.items():
            counts = sampled.rules.count(rows, codes[rows, None], len(labels))
            counts.flags[:] |= counts.published * sampled.lacks_responses(
                self.scale, rows, codes[rows, None], len(labels)
            )
            present = np.flatnonzero(counts.students)
            if len(present) > MAX_TERMS:
                raise InputError(
                    f"The predictor {name} has {len(present):,} groups, and the limit is {MAX_TERMS}. "
                    "Band its values, or list it under `continuous`."
                )
            reference = self.options.reference.get(name)
            base = int(counts.published.argmax()) if reference is None else labels.index(reference)
            for code in present[present != base]:
                own = counts[np.array([code])]
                own.flags[:] |= counts.flags[base]
                yield f"{name} = {labels[code]}", codes[rows] == code, own, counts.flags[base]


def fit_coefficients(predictors: Floats, outcome: Floats, weights: Floats, logistic: bool) -> Floats:
    """`(n_terms, n_weights)` weighted least-squares or logit coefficients. The first predictor is the intercept.

    A coefficient is NaN where the data do not determine it: under collinearity, or where a logit runs to infinity.
    """
    centre, spread = predictors.mean(axis=0), predictors.std(axis=0)
    centre[0], spread[spread <= 1e-12 * np.abs(centre)] = 0, 1
    x = (predictors - centre) / spread
    restore = np.diag(1 / spread)
    restore[0, 1:] = -centre[1:] / spread[1:]
    beta, loose = _newton(x, outcome, weights[:, :1], np.zeros((1, x.shape[1])), logistic)
    if weights.shape[1] > 1:  # from the full sample's solution, the replicates need few steps
        beta, loose = _newton(x, outcome, weights, np.repeat(beta, weights.shape[1], axis=0), logistic)
    undetermined = (np.abs(restore @ loose) * spread[:, None] > 1e-4).any(axis=2)
    return np.where(undetermined, np.nan, beta @ restore.T).T


def _newton(x: Floats, outcome: Floats, weights: Floats, beta: Floats, logistic: bool) -> tuple[Floats, Floats]:
    """Solve for every column of `weights` at once. Also returns the directions in which each solution is loose."""
    upper = np.triu_indices(x.shape[1])
    for _ in range(_NEWTON_STEPS if logistic else 1):
        gradient, products = np.zeros_like(beta), np.zeros((len(beta), len(upper[0])))
        for rows in chunks(len(x), 512):
            own, weight, fitted = x[rows], weights[rows], x[rows] @ beta.T
            if logistic:
                fitted = expit(fitted)
            gradient += (weight * (outcome[rows, None] - fitted)).T @ own
            products += (weight * fitted * (1 - fitted) if logistic else weight).T @ (
                own[:, upper[0]] * own[:, upper[1]]
            )
        curvature = np.zeros((*beta.shape, x.shape[1]))
        curvature[:, upper[0], upper[1]] = products
        size, axes = np.linalg.eigh(curvature, UPLO="U")
        held = size > 1e-10 * size[:, -1:]
        step = np.einsum("rij,rj->ri", axes, np.einsum("rij,ri->rj", axes, gradient) / np.where(held, size, np.inf))
        beta = beta + (step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1) if logistic else step)
        if np.abs(step).max() < 1e-6:  # convergence is quadratic, so the error left is near 1e-12
            break
    return beta, np.concatenate([axes * ~held[:, None], step[..., None] * logistic], axis=2)


def _position(label: str, labels: list[str], variable: str) -> int:
    if label not in labels:
        raise InputError(f"[report] regressions names {label!r}, which {variable} lacks.{suggest(label, labels)}")
    return labels.index(label)
