"""The report's means and linear regressions, estimated directly and published under the same rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.data.routing import routed_item
from naep_pipeline.direct_estimation.coefficients import replicated_coefficients
from naep_pipeline.direct_estimation.options import DirectOptions
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.estimation.groups import form_groups
from naep_pipeline.estimation.regression import RegressionModel, fit_coefficients
from naep_pipeline.estimation.rules import Counts
from naep_pipeline.estimation.statistic import estimate_replicated
from naep_pipeline.estimation.tables import Sampled
from naep_pipeline.imputation import ScaleOptions, to_reporting_scale
from naep_pipeline.items import ItemParameters
from naep_pipeline.parallel import threads


@threads()
def estimate_directly(
    assessment: Assessment,
    parameters: ItemParameters,
    design: DesignOptions,
    report: ReportOptions,
    options: DirectOptions | None = None,
    scales: Mapping[str, ScaleOptions] | None = None,
) -> dict[str, pd.DataFrame]:
    """Estimate the report's means and linear regressions by marginal maximum likelihood, with no plausible values.

    Each table is a latent regression `θ ~ N(β'x, σ²)` on its own variables alone, fitted to one subscale at a time.
    Where the subscales' responses chose one another's items, they are fitted together, and refitted for each replicate.

    Parameters
    ----------
    assessment : Assessment
        The students, their responses and their weights.
    parameters : ItemParameters
        The items, which are held.
    design : DesignOptions
        The replication method.
    report : ReportOptions
        The tables and their reporting rules.
    options : DirectOptions, optional
        The keys of `[direct_estimation]`.
    scales : dict of ScaleOptions, optional
        Each scale's `slope` and `intercept`, and its `weight` in the composite; by default, θ itself.

    Returns
    -------
    dict of str to DataFrame
        `direct_estimates` and, if the report has linear regressions, `direct_regressions`.

    References
    ----------
    Cohen and Jiang (1999), Journal of the American Statistical Association 94, 1035-1044.
    """
    scales = {name: scale.model_copy(update={"limits": None}) for name, scale in (scales or {}).items()}
    if any(scale.mean is not None for scale in scales.values()):
        raise InputError("Direct estimation needs each scale's slope and intercept, not a mean and sd.")
    origin = to_reporting_scale(dict.fromkeys(parameters.scales, np.zeros((len(assessment), 1))), scales).values
    sampled, is_routed = Sampled(origin, assessment, design, report), routed_item(assessment) is not None
    direct = _Direct(sampled, parameters, scales, options or DirectOptions(), is_routed)
    tables = {"direct_estimates": list(direct.means()), "direct_regressions": list(direct.regressions())}
    return {
        name: pd.concat(parts, ignore_index=True).drop(columns="imputation_variance")
        for name, parts in tables.items()
        if parts
    }


@dataclass(frozen=True, eq=False)
class _Direct:
    """`sampled` holds, in place of plausible values, the score on each scale that θ = 0 stands for."""

    sampled: Sampled
    parameters: ItemParameters
    scales: Mapping[str, ScaleOptions]
    options: DirectOptions
    is_routed: bool

    def means(self) -> Iterator[pd.DataFrame]:
        """One model for each table and population, in which every group that may be published has its own mean."""
        groups = form_groups(self.sampled.assessment, self.sampled.report.tables, self.sampled.report)
        counts = self.sampled.rules.count_cells(groups)
        for population in groups.populations:
            own = np.arange(population.cells.start, population.cells.stop)
            for table, membership in enumerate(population.membership.T):
                cells = own[groups.table[groups.group[own]] == table]
                shown = cells[counts.published[cells]]
                dummies = membership[:, None] == shown - own[0]
                taken = dummies.any(axis=1)
                predictors, contrasts = dummies[taken].astype(float), (cells[:, None] == shown).astype(float)
                predictors[:, :1] = contrasts[:, :1] = 1
                columns = self._estimate(population.rows[taken], predictors, contrasts, counts[cells], means=True)
                labels = groups.labels(np.tile(cells, len(self.sampled.values)))
                first = {"jurisdiction": labels.pop("jurisdiction"), "scale": columns.pop("scale")}
                yield pd.DataFrame(first | labels | {"statistic": "mean"} | columns).drop(columns=["t", "p"])

    def regressions(self) -> Iterator[pd.DataFrame]:
        models = (RegressionModel.read(self.sampled, options) for options in self.sampled.report.regressions)
        for model in (model for model in models if not model.logistic and not model.scales):
            for population in form_groups(self.sampled.assessment, [], self.sampled.report).populations:
                rows, terms, predictors, counts = model.design(self.sampled, population.rows)
                contrasts = np.eye(len(terms))
                if len(rows):  # NaN for the terms that collinearity leaves undetermined
                    contrasts += fit_coefficients(predictors, np.zeros(len(rows)), np.ones((len(rows), 1)), False)
                columns = self._estimate(rows, predictors, contrasts, counts, means=False, only=model.scale)
                labels = {"jurisdiction": population.name, "scale": columns.pop("scale"), "model": model.name}
                yield pd.DataFrame(labels | {"term": terms} | columns)

    def _estimate(
        self, rows: Integers, predictors: Floats, contrasts: Floats, counts: Counts, means: bool, only: str = ""
    ) -> dict:
        """The published columns of `contrasts @ coefficients` on every scale, or on `only` one.

        The subscales' replicates line up, so the composite's variance is whole.
        """
        names, items = [only] if only else list(self.sampled.values), self.parameters
        responses = self.sampled.assessment.responses.iloc[rows]

        def replicated(_: int, weights: Floats) -> Floats:
            theta: dict[str, Floats] = dict.fromkeys(items.scales, np.zeros((predictors.shape[1], weights.shape[1])))
            wanted = [own for scale, own in items.by_scale().items() if only == scale or only not in items.scales]
            for own in [items] if self.is_routed else wanted:
                theta |= replicated_coefficients(responses, own, predictors, weights, self.options, means)
            scores = to_reporting_scale(theta, self.scales).values
            for name in names:
                scores[name][1:] -= self.sampled.values[name][0, 0]  # only the intercept takes the scale's origin
            return np.vstack([contrasts @ scores[name] for name in names])

        columns = estimate_replicated(self.sampled, replicated, rows, 1, Counts.joined([counts] * len(names)), False)
        return {"scale": np.repeat(names, len(contrasts))} | columns
