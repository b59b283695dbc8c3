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
    """Fit weighted linear or logistic regressions, for every jurisdiction.

    The model is `E[y] = x'β`, or `logit P(y = 1) = x'β`. It is fitted on each plausible value and under each replicate
    weight, and β is pooled like any other statistic. A student with a missing or excluded answer to a model's variable
    is left out of that model.

    Parameters
    ----------
    values : mapping of str to ndarray or DataFrame
        `(n_students, n_values)` plausible values for each scale. A frame is matched to the students by its index.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn, and how its variance is estimated.
    report : ReportOptions
        Its `regressions` are the models.

    Returns
    -------
    DataFrame
        A row for each `model` and `term`, with the estimates table's columns and `t, p`.

    References
    ----------
    Rubin (1987), Multiple Imputation for Nonresponse in Surveys.
    """
    sampled = Sampled(values, assessment, design, report)
    if not report.regressions:
        raise InputError("The report has no `regressions`. Add one, with its predictors.")
    populations = form_groups(assessment, [], report).populations
    parts = [model.fit(sampled, part.name, part.rows) for model in read_models(sampled) for part in populations]
    return pd.concat(parts, ignore_index=True)


def read_models(sampled: Sampled) -> list["RegressionModel"]:
    """The report's regressions, checked against the data."""
    models = [RegressionModel.read(sampled, options) for options in sampled.report.regressions]
    names = [model.name for model in models]
    if len(set(names)) < len(names):
        raise InputError(f"[report] regressions: two are called {max(names, key=names.count)!r}. Give each a name.")
    return models


@dataclass(frozen=True, eq=False)
class RegressionModel:
    """One regression's variables, for all students.

    Attributes
    ----------
    options : Regression
        The model as it was asked for.
    name, scale : str
        Its entries in the columns `model` and `scale`.
    outcome : ndarray
        `(n_students, n_values)`; 0 or 1 in a logistic model.
    factors : dict
        Each categorical predictor's codes and labels.
    continuous : ndarray
        `(n_students, n_variables)` numeric predictors.
    scales : list of str
        The scales that are predictors.
    """

    options: Regression
    name: str
    scale: str
    outcome: Floats
    factors: dict[str, tuple[Integers, list[str]]]
    continuous: Floats
    scales: list[str]

    @property
    def logistic(self) -> bool:
        """Whether the outcome is an event, and not a score."""
        return self.options.outcome is not None or self.options.at_or_above is not None

    @staticmethod
    def read(sampled: Sampled, options: Regression) -> "RegressionModel":
        """Look up a model's variables, and refuse names that the data lack."""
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
        """The table's rows for one population, whose students are `rows`."""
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
        everyone = self._count(sampled, rows, np.zeros(len(rows), np.int32), 1)
        intercept = everyone[np.zeros(1, int)]  # a copy
        terms, counts = ["intercept"], [intercept]
        dummies: list[Floats] = [np.ones(len(rows))]
        for term, dummy, group, reference_flags in self._dummies(sampled, rows):
            intercept.flags[:] |= reference_flags & SUPPRESSED  # the intercept is the reference group's result
            terms.append(term)
            dummies.append(dummy)
            counts.append(group)
        slopes = [*self.options.continuous, *self.scales]
        columns = np.column_stack([*dummies, self.continuous[rows]])
        return rows, terms + slopes, columns, Counts.joined(counts + [everyone] * len(slopes))

    def _count(self, sampled: Sampled, rows: Integers, codes: Integers, n_groups: int) -> Counts:
        """Count some groups, and suppress those that have no responses on one of the model's scales."""
        counts = sampled.rules.count(rows, codes[:, None], n_groups)
        for scale in self.scales if self.options.outcome else [self.scale, *self.scales]:
            counts.flags[:] |= counts.published * sampled.lacks_responses(scale, rows, codes[:, None], n_groups)
        return counts

    def _dummies(self, sampled: Sampled, rows: Integers) -> Iterator[tuple[str, Floats, Counts, int]]:
        """Each contrast's name, column and counts, and the flags of its reference group."""
        for name, (codes, labels) in self.factors.items():
            counts = self._count(sampled, rows, codes[rows], len(labels))
            present = np.flatnonzero(counts.students)
            if len(present) > MAX_TERMS:
                raise InputError(
                    f"The predictor {name} has {len(present):,} groups, and the limit is {MAX_TERMS}. "
                    "Band its values, or list it under `continuous`."
                )
            reference = self.options.reference.get(name)
            base = int(counts.published.argmax()) if reference is None else labels.index(reference)
            for code in present[present != base]:
                group = counts[np.array([code])]
                group.flags[:] |= counts.flags[base]
                yield f"{name} = {labels[code]}", codes[rows] == code, group, counts.flags[base]


def fit_coefficients(predictors: Floats, outcome: Floats, weights: Floats, logistic: bool) -> Floats:
    """`(n_terms, n_weights)` weighted least-squares or logit coefficients. The first predictor is the intercept.

    A coefficient is NaN where the data do not determine it: under collinearity, or where a logit runs to infinity.
    """
    centre, sd = predictors.mean(axis=0), predictors.std(axis=0)
    sd[sd <= 1e-12 * np.abs(centre)] = 1  # constants
    centre[0] = 0
    standardised = (predictors - centre) / sd
    to_raw = np.diag(1 / sd)
    to_raw[0, 1:] = -centre[1:] / sd[1:]
    beta, unidentified = _newton(standardised, outcome, weights[:, :1], np.zeros((1, len(sd))), logistic)
    if weights.shape[1] > 1:  # from the full sample's solution, the replicates need few steps
        start = np.repeat(beta, weights.shape[1], axis=0)
        beta, unidentified = _newton(standardised, outcome, weights, start, logistic)
    undetermined = (np.abs(to_raw @ unidentified) * sd[:, None] > 1e-4).any(axis=2)
    return np.where(undetermined, np.nan, beta @ to_raw.T).T


def _newton(x: Floats, outcome: Floats, weights: Floats, beta: Floats, logistic: bool) -> tuple[Floats, Floats]:
    """Solve for every column of `weights` at once. Also return the directions that each solution leaves unidentified.

    Those are the null vectors of its information matrix and, for a logit that is still moving, its last step.
    """
    first, second = np.triu_indices(x.shape[1])
    for _ in range(_NEWTON_STEPS if logistic else 1):
        gradient, upper_triangle = np.zeros_like(beta), np.zeros((len(beta), len(first)))
        for rows in chunks(len(x), 512):
            predictors, weight = x[rows], weights[rows]
            fitted = expit(predictors @ beta.T) if logistic else predictors @ beta.T
            working_weight = weight * fitted * (1 - fitted) if logistic else weight
            gradient += (weight * (outcome[rows, None] - fitted)).T @ predictors
            upper_triangle += working_weight.T @ (predictors[:, first] * predictors[:, second])
        information = np.zeros((*beta.shape, x.shape[1]))
        information[:, first, second] = upper_triangle
        eigenvalues, eigenvectors = np.linalg.eigh(information, UPLO="U")
        identified = eigenvalues > 1e-10 * eigenvalues[:, -1:]
        rotated_step = np.einsum("rij,ri->rj", eigenvectors, gradient) / np.where(identified, eigenvalues, np.inf)
        step = np.einsum("rij,rj->ri", eigenvectors, rotated_step)
        damping = np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1) if logistic else 1
        beta = beta + step / damping
        if np.abs(step).max() < 1e-6:  # convergence is quadratic, so the error left is near 1e-12
            break
    return beta, np.concatenate([eigenvectors * ~identified[:, None], step[..., None] * logistic], axis=2)


def _position(label: str, labels: list[str], variable: str) -> int:
    if label not in labels:
        raise InputError(f"[report] regressions names {label!r}, which {variable} lacks.{suggest(label, labels)}")
    return labels.index(label)
