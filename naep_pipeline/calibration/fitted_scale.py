"""From the engine's fits to item parameters and populations on the reported metric, with their errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline.calibration.errors import Errors
from naep_pipeline.calibration.inputs import Populations, ScaleItems
from naep_pipeline.calibration.metric_error import about_the_whole
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.result import Calibration, ScaleFit
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import Fit, NormalGroups
from naep_pipeline.latent.populations.groups import moments

_NUDGE = 1e-6


class FittedScale:
    """`is_anchored` says whether fixed items or an informative prior hold the metric."""

    def __init__(
        self,
        items: ScaleItems,
        populations: Populations,
        fit: Fit[NormalGroups],
        options: CalibrationOptions,
        is_anchored: bool,
    ) -> None:
        self.items, self._labels, self._fit, self._options = items, populations.labels, fit, options
        (self._subtest,), self._groups = fit.model.subtests, fit.model.population
        self._point, self._estimated = np.concatenate(fit.model.parts), items.unknowns().estimated
        self._share = np.bincount(populations.codes, fit.model.weights) / fit.model.weights.sum()
        self.n_populations = len(self._share)
        self._standardise = not is_anchored and (len(self._share) > 1 or options.distribution == "multinomial")
        labels = items.names, [items.scale] * len(items.names), [model.name for model in items.models]
        self._item_labels = tuple(np.array(each, dtype=object) for each in labels)
        self._D = np.array([1.0 if model.slope == "unit" else options.D for model in items.models])
        if items.fixed is not None:
            self._D[items.is_fixed] = items.fixed.D

    def parameters(self) -> ItemParameters:
        """Of every entry. The fixed ones are as given, to the last digit."""
        found, items = self._parameters_at(self._point), self.items
        if items.fixed is None:
            return found
        return ItemParameters.concatenate([found[~items.is_fixed], items.fixed]).select(items.names)

    def summary(
        self, covariance: Floats | None, entries: Booleans, populations: Booleans, n_correlations: int
    ) -> ScaleFit:
        """The fit, with the errors of these entries and the distributions of these populations.

        covariance: of the engine's free parameters; n_correlations: those between scales that count as its own.
        """
        is_reported = self._reported_cells() & entries[:, None]
        names = np.array(["a", "b", "c", "d", *(f"d{v + 1}" for v in range(self.items.max_score.max()))], dtype=object)
        rows, columns = np.nonzero(is_reported)
        slope, intercept = self._metric(self._groups)
        n_shape_parameters = 0 if self._options.distribution == "normal" else len(self._groups.grid) - 3
        return ScaleFit(
            populations=self._labels[populations],
            share=self._share[populations] / self._share[populations].sum(),
            grid=slope * self._groups.grid.axis + intercept,
            density=self._groups.density[populations],
            n=int(np.count_nonzero(self._subtest.likelihood.n_responses)),
            n_parameters=len(self._point) + len(self._share) * n_shape_parameters + n_correlations,
            iterations=self._fit.iterations,
            log_likelihood=self._fit.log_likelihood,
            trace=np.array(self._fit.trace),
            estimated=np.column_stack([self.items.names[rows], names[columns]]),
            covariance=self._reported(covariance, is_reported) if covariance is not None and len(rows) else None,
        )

    def metric_derivatives(self, fit: ScaleFit, populations: Booleans) -> Floats:
        """Of these populations' reported means and log SDs, by the engine's of all populations.

        Where no item is fixed, the populations themselves define the origin and any unit that the slopes leave free.
        """
        slope = self._metric(self._groups)[0]
        in_reported_units = np.diag(np.tile([slope, 1.0], len(populations)))[populations.repeat(2)]
        if self.items.fixed is not None:
            return in_reported_units
        return about_the_whole(fit, unit=bool(self._estimated.slope.all())) @ in_reported_units

    def _reported_cells(self) -> Booleans:
        """Which of each entry's a, b, c, d and steps were estimated."""
        estimated, max_score = self._estimated, self.items.max_score[:, None]
        steps = estimated.difficulty[:, None] & (max_score > 1) & (np.arange(max_score.max()) < max_score)
        return np.column_stack([estimated.slope, estimated.difficulty, estimated.guessing, estimated.ceiling, steps])

    def _metric(self, groups: NormalGroups) -> tuple[float, float]:
        """The slope and intercept that give all populations together mean 0 and, unless slopes are set, SD 1."""
        if not self._standardise:
            return 1.0, 0.0
        mean, sd = moments(groups.grid.axis, self._share @ groups.density)
        slope = 1 / float(sd) if self._estimated.slope.all() else 1.0
        return slope, -slope * float(mean)

    def _parameters_at(self, point: Floats) -> ItemParameters:
        parameter_map, (names, scales, models) = self._subtest.parameter_map, self._item_labels
        coefficients = parameter_map.coefficients(point, self._subtest.coefficients)
        parameters = ItemParameters.from_coefficients(coefficients, names, scales, models, self._D)
        if not self._standardise:
            return parameters
        return parameters.transform(*self._metric(self._groups.at(point[parameter_map.n_parameters :])))

    def _reported(self, covariance: Floats, is_reported: Booleans) -> Floats:
        """The covariance of the reported parameters, by the delta method."""

        def reported(point: Floats) -> Floats:
            found = self._parameters_at(point)
            return np.column_stack([found.a, found.b, found.c, found.d, found.steps])[is_reported]

        nudged = np.array([reported(self._point + _NUDGE * unit) for unit in np.eye(len(self._point))])
        jacobian = (nudged - reported(self._point)) / _NUDGE
        return jacobian.T @ covariance @ jacobian


@dataclass(frozen=True, eq=False)
class FittedScales:
    """All the scales, with the engine's `errors` of each, if any, and the `correlation` of a joint fit.

    from_items: a row and a column for each scale, population, and mean or log SD; see `Errors`.
    """

    scales: Sequence[FittedScale]
    errors: Sequence[Floats | None]
    from_items: Floats | None
    correlation: Floats | None

    @classmethod
    def joint(cls, scales: Sequence[FittedScale], errors: Errors | None, correlation: Floats) -> Self:
        """Of one fit."""
        if errors is None:
            return cls(scales, [None] * len(scales), None, correlation)
        return cls(scales, errors.by_scale, errors.from_items, correlation)

    @classmethod
    def separate(cls, fits: Sequence[tuple[FittedScale, Errors | None]]) -> Self:
        """Of a fit for each scale. Their errors count as independent."""
        scales, errors = zip(*fits, strict=True)
        known = [each.from_items for each in errors if each]
        from_items = block_diag(*(each.from_items if each else 0 * known[0] for each in errors)) if known else None
        return cls(scales, [each and each.by_scale[0] for each in errors], from_items, None)

    @cached_property
    def parameters(self) -> ItemParameters:
        """Of every entry, in the order of the item table."""
        if len(self.scales) == 1:
            return self.scales[0].parameters()
        in_table_order = np.concatenate([scale.items.rows for scale in self.scales]).argsort()
        return ItemParameters.concatenate([scale.parameters() for scale in self.scales])[in_table_order]

    def calibration(
        self, is_fixed: Booleans, entries: Booleans | None = None, populations: Booleans | None = None
    ) -> Calibration:
        """Of these entries and populations; by default, all."""
        parameters = self.parameters if entries is None else self.parameters[entries]
        entries = np.ones(len(parameters), dtype=bool) if entries is None else entries
        populations = np.ones(self.scales[0].n_populations, dtype=bool) if populations is None else populations
        is_joint, fits, derivatives = self.correlation is not None, {}, []
        for k, (scale, covariance) in enumerate(zip(self.scales, self.errors, strict=True)):
            fit = fits[scale.items.scale] = scale.summary(
                covariance, entries[scale.items.rows], populations, k * is_joint
            )
            if self.from_items is not None:
                derivatives.append(scale.metric_derivatives(fit, populations))
        metric_covariance = None
        if self.from_items is not None:
            to_reported = block_diag(*derivatives)
            metric_covariance = to_reported @ self.from_items @ to_reported.T
        return Calibration(parameters, is_fixed, fits, self.correlation, metric_covariance)
