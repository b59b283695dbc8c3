"""Fit as the E-step sees it: each item's expected counts at the nodes, against its fitted curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.calibration.result import ScaleFit
from naep_pipeline.data import ALL, Sample
from naep_pipeline.diagnostics.publishing import FEWEST_RESPONSES, Minimums, clustering_effect
from naep_pipeline.items import MODELS, ItemParameters
from naep_pipeline.items.unknowns import Unknowns
from naep_pipeline.latent import Subtest
from naep_pipeline.latent.posteriors.grid import GridPrior, item_counts_of, student_posteriors
from naep_pipeline.parallel import chunks

_MOST_BANDS = 12
_STUDENTS_A_PIECE = 4_000
_THETA = np.linspace(-4, 4, 41)


@dataclass(frozen=True, eq=False)
class ScaleEvidence:
    """One scale's data beside its model.

    scores, residuals: (n_items, n_students); a residual is the score less its posterior expectation, or 0.
    counts: (n_populations, n_items, n_scores, n_nodes), the expected weight; members: each population's rows.
    """

    items: ItemParameters
    is_fixed: Booleans
    fit: ScaleFit
    sample: Sample
    members: Sequence[Integers]
    scores: Floats
    probability: Floats
    counts: Floats
    residuals: Floats
    reliability: float

    @classmethod
    def gather(
        cls,
        subtest: Subtest,
        items: ItemParameters,
        is_fixed: Booleans,
        fit: ScaleFit,
        sample: Sample,
        group: Integers,
        cavity: GridPrior | None,
    ) -> Self:
        """By one E-step under the calibration.

        group: each student's population in `fit`; cavity: their priors given the other scales, in a joint calibration.
        """
        likelihood, of_population = subtest.likelihood, GridPrior(fit.density, group)
        prior, members = cavity or of_population, [np.flatnonzero(group == g) for g in range(len(fit.populations))]
        counts = item_counts_of(subtest, prior, sample.weight, members)
        expected_scores = _posterior_means(subtest, prior, items.expected_scores(fit.grid))
        theta, theta_squared = _posterior_means(subtest, of_population, np.array([fit.grid, fit.grid**2]))
        residuals = np.subtract(likelihood.scores, expected_scores, out=expected_scores)
        for row in residuals:
            row[:] = np.fmax(row, 0) + np.fmin(row, 0)  # NaN to 0, with no branch

        responded = likelihood.n_responses > 0
        share = sample.weight * responded / (sample.weight @ responded)
        squared_mean = (theta @ share) ** 2
        reliability = (theta**2 @ share - squared_mean) / (theta_squared @ share - squared_mean)
        probability = subtest.curves.probability
        return cls(
            items, is_fixed, fit, sample, members, likelihood.scores, probability, counts, residuals, reliability
        )

    def unknowns(self) -> Unknowns:
        """What the calibration estimated of the items."""
        return Unknowns([MODELS[name] for name in self.items.models], self.items.max_score, self.is_fixed)


def _posterior_means(subtest: Subtest, prior: GridPrior, at_nodes: Floats) -> Floats:
    """`(n_functions, n_students)`, of functions of θ."""
    posteriors, means = student_posteriors(subtest, prior), np.empty((len(at_nodes), len(prior.group)), np.float32)
    for rows in chunks(len(prior.group), _STUDENTS_A_PIECE):
        means[:, rows] = at_nodes @ posteriors(rows).T
    return means


def item_fit(evidence: ScaleEvidence, minimums: Minimums) -> pd.DataFrame:
    """RMSD and mean deviation, in all and in each population that the reporting rules allow.

    With `f` the weight expected at each node, and `O` and `P` the expected and the fitted share of a score there,
    RMSD is the root of the mean of `(O - P)²` over `f` and the scores, as in PISA (Oliveri and von Davier, 2011).
    """
    items, taken, school = evidence.items, ~np.isnan(evidence.scores), evidence.sample.school
    whole = _deviations(evidence, evidence.counts.sum(axis=0), taken, evidence.sample.weight)
    whole["se_mean_deviation"] = np.array([_drift_error(evidence, j, taken[j]) for j in range(len(items))])
    parts, shown = [whole | {"population": ALL}], [whole["n"] >= FEWEST_RESPONSES]
    for g, rows in enumerate(evidence.members if len(evidence.members) > 1 else []):
        own = taken[:, rows]
        part = _deviations(evidence, evidence.counts[g], own, evidence.sample.weight[rows])
        parts.append(part | {"population": evidence.fit.populations[g], "se_mean_deviation": np.nan})
        shown.append(np.array([minimums.met(rows[took], school) for took in own]))
    labels = {"item": items.names, "scale": items.scales}
    table = {
        name: np.concatenate([np.broadcast_to((labels | part)[name], len(items)) for part in parts])[np.hstack(shown)]
        for name in (*labels, "population", *whole)
    }
    return pd.DataFrame(table)


def _deviations(evidence: ScaleEvidence, counts: Floats, taken: Booleans, weights: Floats) -> dict[str, np.ndarray]:
    at_node, top = counts.sum(axis=1, keepdims=True), evidence.items.max_score
    gap, total = counts - at_node * evidence.probability, at_node.sum(axis=(1, 2))
    return {
        "n": np.count_nonzero(taken, axis=1),
        "n_effective": total**2 / np.einsum("ji,i->j", taken, weights**2),
        "rmsd": np.sqrt((gap**2 / np.maximum(at_node, 1e-300)).sum(axis=(1, 2)) / total / (top + 1)),
        "mean_deviation": gap.sum(axis=2) @ np.arange(gap.shape[1]) / total / top,
    }


def _drift_error(evidence: ScaleEvidence, j: int, taken: Booleans) -> float:
    """Only a fixed item's mean deviation has a sampling error: calibration holds the others' near 0."""
    if not evidence.is_fixed[j] or taken.sum() < FEWEST_RESPONSES:
        return np.nan
    weights, school, residuals = evidence.sample.weight[taken], evidence.sample.school, evidence.residuals[j, taken]
    influence = weights * (residuals - residuals @ weights / weights.sum()) / weights.sum()
    effect = clustering_effect(influence, None if school is None else school[taken])
    return float(np.sqrt(influence @ influence * effect) / evidence.items.max_score[j])


def item_curves(evidence: ScaleEvidence, j: int, minimums: Minimums) -> list[tuple[object, ...]]:
    """Rows of `item, score, theta, n, observed, fitted`: the share at each score or above, in bands of ability."""
    counts = evidence.counts[:, j].sum(axis=0)
    n, at_node = np.count_nonzero(~np.isnan(evidence.scores[j])), counts.sum(axis=0)
    size, bands, band = n * at_node / at_node.sum(), [], np.zeros(len(at_node))
    for q in range(len(size)):
        band[q] = 1
        if min(size @ band, size[q + 1 :].sum()) >= max(minimums.students, n / _MOST_BANDS / 3):
            bands.append(band)
            band = np.zeros(len(size))
    if not bands:
        return []
    member = np.array([*bands, band]).T
    theta, students = (at_node * evidence.fit.grid) @ member / (at_node @ member), np.rint(size @ member).astype(int)
    observed, fitted = (part @ member / (at_node @ member) for part in (counts, at_node * evidence.probability[j]))
    return [
        (evidence.items.names[j], score, *row)
        for score in range(1, evidence.items.max_score[j] + 1)
        for row in zip(theta, students, observed[score:].sum(axis=0), fitted[score:].sum(axis=0), strict=True)
    ]


def information_curve(evidence: ScaleEvidence) -> pd.DataFrame:
    """Of all the scale's items, and of the average student's share of them."""
    information, weights = evidence.items.information(_THETA), evidence.sample.weight
    share = evidence.counts.sum(axis=(0, 2, 3)) / (weights @ ~np.isnan(evidence.scores).all(axis=0))
    columns = {"information": information.sum(axis=0), "student_information": share @ information}
    columns["expected_score"] = evidence.items.expected_scores(_THETA).sum(axis=0)
    return pd.DataFrame({"scale": evidence.items.scales[0], "theta": _THETA, **columns})


def information_criteria(evidence: ScaleEvidence) -> dict[str, object]:
    """A scale's row of `model_fit`. The reliability is the share of θ's variance that its own items explain."""
    fit = evidence.fit
    return {
        "scale": evidence.items.scales[0],
        "items": len(evidence.items),
        "n": fit.n,
        "parameters": fit.n_parameters,
        "log_likelihood": fit.log_likelihood,
        "aic": 2 * fit.n_parameters - 2 * fit.log_likelihood,
        "bic": np.log(fit.n) * fit.n_parameters - 2 * fit.log_likelihood,
        "reliability": evidence.reliability,
    }
