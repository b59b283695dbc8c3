"""Refits of one sample under other weights, or without some items, which start from the full sample's fit."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.conditioning import ConditioningSet
from naep_pipeline.data import Assessment
from naep_pipeline.fitting.options import FitOptions
from naep_pipeline.imputation.draws import draw_smoothly
from naep_pipeline.imputation.impute import condition, fit_model, jurisdiction_seed
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.regression import RegressionParameters
from naep_pipeline.latent.populations.regression.covariance_prior import CovariancePrior
from naep_pipeline.latent_regression.sharing import CovarianceEvidence, borrows, shared_prior
from naep_pipeline.linking import link_constants
from naep_pipeline.parallel import map_threads

_TOLERANCE = 2e-4  # of a refitted population model: a hundredth or less of what a replicate moves


class _Jurisdiction(NamedTuple):
    conditioning: ConditioningSet
    parameters: RegressionParameters
    covariance_prior: CovariancePrior | None


@dataclass(frozen=True, eq=False, repr=False)
class WarmStart:
    """The full sample's models. A refit keeps their metric and conditioning sets, and draws the same random numbers.

    Attributes
    ----------
    calibration : Calibration
        Its fixed items stay fixed.
    jurisdictions : list
        Each one's conditioning set, regression parameters and shared prior.
    """

    calibration: Calibration
    jurisdictions: list[_Jurisdiction]

    @classmethod
    def of(cls, assessment: Assessment, calibration: Calibration, options: FitOptions) -> Self:
        """Fit the full sample as a refit would, on the metric of this calibration."""
        calibration = cls(calibration, []).recalibrate(assessment, options)

        def fit_jurisdiction(part: Assessment) -> tuple[_Jurisdiction, CovarianceEvidence]:
            conditioning = condition(part, calibration.parameters, options.conditioning, options.key_terms)
            fit = fit_model(part, calibration.parameters, conditioning, options.conditioning)
            return _Jurisdiction(conditioning, fit.parameters, None), CovarianceEvidence.of(fit)

        members, n_scales = assessment.jurisdictions(), len(calibration.parameters.by_scale())
        fits = map_threads(lambda rows: fit_jurisdiction(assessment.select(rows)), members.values())
        weights = assessment.sample.weight
        is_small = [borrows(weights[rows], options.conditioning, n_scales, len(members)) for rows in members.values()]
        evidence = {name: own for name, (_, own) in zip(members, fits, strict=True)}
        shared = shared_prior(evidence) if any(is_small) else None
        priors = [shared if small else None for small in is_small]
        return cls(
            calibration, [fit._replace(covariance_prior=own) for (fit, _), own in zip(fits, priors, strict=True)]
        )

    def recalibrate(self, assessment: Assessment, options: FitOptions) -> Calibration:
        """With new parameters, on the same metric: held there by fixed items, or else linked back to it.

        An item that has no responses keeps its parameters.
        """
        base = self.calibration.parameters
        is_answered = assessment.responses.notna().any()[base.names].to_numpy()
        is_held = self.calibration.is_fixed & is_answered
        if (is_held == is_answered).all():
            return self.calibration
        new = calibrate_assessment(
            replace(assessment, items=assessment.items[assessment.items["item"].isin(base.names[is_answered])]),
            options.calibration.model_copy(update={"fixed": None, "standard_errors": False}),
            fixed=base[is_held] if is_held.any() else None,
            start=self.calibration,
        )
        parts = [base[~is_answered]]
        for scale, items in new.parameters.by_scale().items():
            is_anchored = scale in base.scales[is_held]
            parts.append(items if is_anchored else items.transform(*link_constants(items, base, "stocking-lord")))
        return replace(self.calibration, parameters=ItemParameters.concatenate(parts).select(base.names))

    def redraw(self, assessment: Assessment, items: ItemParameters, options: FitOptions) -> dict[str, Floats]:
        """θ `(n_students, count)` for each scale, from refitted population models."""
        model = options.conditioning.model_copy(update={"tolerance": max(options.conditioning.tolerance, _TOLERANCE)})
        scales, count = list(items.by_scale()), options.plausible_values.count
        theta = np.empty((len(scales), len(assessment), count))
        for (name, rows), full in zip(assessment.jurisdictions().items(), self.jurisdictions, strict=True):
            part, prior = assessment.select(rows), full.covariance_prior
            fit = fit_model(part, items, full.conditioning, model, start=full.parameters, covariance_prior=prior)
            theta[:, rows] = draw_smoothly(fit, count, seed=jurisdiction_seed(options.seed, name))
        return dict(zip(scales, theta, strict=True))
