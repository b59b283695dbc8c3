"""From the engine's fit of one scale to item parameters and populations on the reported metric, with their errors."""

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline.calibration.checks import check_parameter_count
from naep_pipeline.calibration.inputs import Populations, ScaleItems
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.result import ScaleFit
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import Fit, NormalGroups
from naep_pipeline.latent.information import information_matrix
from naep_pipeline.latent.populations.groups import moments

_STUDENTS_A_PARAMETER = 40  # with fewer, the cross-product of scores overstates the errors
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

    def summary(self, entries: Booleans | None = None, populations: Booleans | slice = slice(None)) -> ScaleFit:
        """The fit, with the errors of these entries and the distributions of these populations; by default, all."""
        is_reported = self._reported_cells()
        if entries is not None:
            is_reported[~entries] = False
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
            n_parameters=len(self._point) + len(self._share) * n_shape_parameters,
            iterations=self._fit.iterations,
            log_likelihood=self._fit.log_likelihood,
            trace=np.array(self._fit.trace),
            estimated=np.column_stack([self.items.names[rows], names[columns]]),
            covariance=self._covariance(is_reported) if self._options.standard_errors and len(rows) else None,
        )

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

    def _covariance(self, is_reported: Booleans) -> Floats:
        """By the delta method, with students as independent. Unequal weights count as Kish's effective sample."""

        def reported(point: Floats) -> Floats:
            found = self._parameters_at(point)
            return np.column_stack([found.a, found.b, found.c, found.d, found.steps])[is_reported]

        check_parameter_count(len(self._point))
        model, identity = self._fit.model, np.eye(len(self._point))
        weights = model.weights[self._subtest.likelihood.n_responses > 0]
        information = information_matrix(model, observed=len(weights) < _STUDENTS_A_PARAMETER * len(identity))
        nudged = np.array([reported(self._point + _NUDGE * unit) for unit in identity])
        jacobian = (nudged - reported(self._point)) / _NUDGE
        design_effect = (weights @ weights) / weights.sum()
        return jacobian.T @ np.linalg.solve(information + 1e-9 * identity, jacobian) * design_effect
