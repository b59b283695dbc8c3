"""Conditioning, latent regression and draws for every jurisdiction."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.drawn import holding
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline.calibration import Calibration
from naep_pipeline.conditioning import ConditioningSet, build_conditioning_set
from naep_pipeline.conditioning.absent import borrowed_background
from naep_pipeline.conditioning.conditioning_set import held_terms
from naep_pipeline.conditioning.contrasts import Term
from naep_pipeline.data import ALL, Assessment
from naep_pipeline.imputation.draws import draw_plausible_values
from naep_pipeline.imputation.item_error import with_item_error
from naep_pipeline.imputation.options import PlausibleValueOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.regression import RegressionParameters
from naep_pipeline.latent.populations.regression.covariance_prior import CovariancePrior
from naep_pipeline.latent_regression import LatentRegression, PopulationModelOptions, fit_latent_regression
from naep_pipeline.latent_regression.sharing import CovarianceEvidence, borrows, shared_prior
from naep_pipeline.parallel import map_tasks, threads

_LENDING_TOLERANCE = 0.02  # of a small jurisdiction's first fit


@dataclass(frozen=True, eq=False, repr=False)
class Imputation(Summarised):
    """Plausible values on the items' metric, with a summary of each jurisdiction's population model.

    Attributes
    ----------
    theta : dict of ndarray
        `(n_students, count)` for each scale.
    models : DataFrame
        Each model's size, marginal log-likelihood and convergence.
    contrasts : DataFrame
        Each contrast's role in each model.
    correlations : DataFrame
        Between scales: the residual ones, and the total ones of the values.
    """

    theta: dict[str, Floats]
    models: pd.DataFrame
    contrasts: pd.DataFrame
    correlations: pd.DataFrame

    def of_model(self, columns: pd.Index, model: PopulationModelOptions, key_terms: Sequence[str | Term]) -> Self:
        """The same, with values that carry what this model of these variables held."""
        held = replace(held_terms(columns, model, key_terms), by_jurisdiction=True)
        return replace(self, theta={scale: holding(values, held) for scale, values in self.theta.items()})

    def _summary(self) -> str:
        return f"{', '.join(self.theta)} for {self.models['n'].sum():,} students"

    def _main_table(self) -> pd.DataFrame:
        return self.models


@threads()
def impute(
    assessment: Assessment,
    parameters: Calibration | ItemParameters,
    model: PopulationModelOptions | None = None,
    draws: PlausibleValueOptions | None = None,
    *,
    key_terms: Sequence[str | Term] = (),
    matched: Collection[str] = (),
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Imputation:
    """Fit a population model to each jurisdiction and draw its plausible values.

    A jurisdiction's values depend on its own students, the items and the seed alone, unless it is small: then the prior
    for its subscales' correlations comes from all the jurisdictions.

    Parameters
    ----------
    assessment : Assessment
        The students, their responses and their weights.
    parameters : Calibration or ItemParameters
        The items. The values carry a calibration's error; bare parameters count as known.
    model : PopulationModelOptions, optional
        The keys of `[conditioning]`.
    draws : PlausibleValueOptions, optional
        The keys of `[plausible_values]`.
    key_terms : sequence
        The variables and crossings that tables will be made of, such as a report's `terms`.
    matched : collection of str
        The scales that will be set to a mean and SD, which leaves the whole sample's without the items' error.
    seed : int
        The same seed gives the same values.
    progress : callable, optional
        Hears how many fits are done, and how many there are.

    Returns
    -------
    Imputation
    """
    rows, model = assessment.jurisdictions(), model or PopulationModelOptions()
    items = parameters.parameters if isinstance(parameters, Calibration) else parameters
    task = _Task(items, model, draws, key_terms, seed)
    weights, n_scales = assessment.sample.weight, len(items.by_scale())
    small = [name for name, own in rows.items() if borrows(weights[own], model, n_scales, len(rows))]

    def students_of(name: str) -> Assessment:
        return assessment if len(rows) == 1 else assessment.select(rows[name])

    def counting_from(done: int) -> Callable[[int, int], None] | None:
        return progress and (lambda count, _: progress(done + count, len(rows) + len(small)))

    # Every jurisdiction is fitted alone. The small ones are then fitted again, with what all of them showed.
    pieces = [lambda name=name: (students_of(name), name in small) for name in rows]
    alone = dict(zip(rows, map_tasks(task.alone, pieces, counting_from(0)), strict=True))
    finished = {name: fit.imputation for name, fit in alone.items() if fit.imputation}
    if small:
        again = partial(task.borrowing, shared_prior({name: fit.evidence for name, fit in alone.items()}))
        starts = [lambda name=name: (students_of(name), alone[name].parameters) for name in small]
        finished |= zip(small, map_tasks(again, starts, counting_from(len(rows))), strict=True)

    parts = [finished[name] for name in rows]
    theta: dict[str, Floats] = {
        scale: np.empty((len(assessment), values.shape[1])) for scale, values in parts[0].theta.items()
    }
    for own, part in zip(rows.values(), parts, strict=True):
        for scale, values in part.theta.items():
            theta[scale][own] = values
    if isinstance(parameters, Calibration):
        theta = with_item_error(theta, assessment.jurisdiction, parameters, matched, seed)
    models, contrasts, correlations = (
        pd.concat([getattr(part, name) for part in parts], ignore_index=True)
        for name in ("models", "contrasts", "correlations")
    )
    return Imputation(theta, models, contrasts, correlations).of_model(assessment.students.columns, model, key_terms)


def condition(
    assessment: Assessment, parameters: ItemParameters, options: PopulationModelOptions, key_terms: Sequence[str | Term]
) -> ConditioningSet:
    """One jurisdiction's conditioning set. The lasso aims at posterior means from the key variables alone."""
    if options.reduction != "lasso":
        return conditioning_of(assessment, options, key_terms)
    plain = PopulationModelOptions(school_effects=False, group_variances=False, direct=options.direct,
                                   continuous=options.continuous)  # fmt: skip
    first = fit_model(assessment, parameters, conditioning_of(assessment, plain, key_terms), plain)
    return conditioning_of(assessment, options, key_terms, first.posterior.mean.mean(axis=1))


def conditioning_of(
    assessment: Assessment,
    options: PopulationModelOptions,
    key_terms: Sequence[str | Term],
    proxy: Floats | None = None,
) -> ConditioningSet:
    """`build_conditioning_set` for an assessment's students, the absent ones included."""
    background, weights = borrowed_background(assessment), assessment.sample.weight
    return build_conditioning_set(background, options, weights=weights, key_terms=key_terms, proxy=proxy)


def fit_model(
    assessment: Assessment,
    parameters: ItemParameters,
    conditioning: ConditioningSet,
    options: PopulationModelOptions,
    *,
    start: RegressionParameters | None = None,
    covariance_prior: CovariancePrior | None = None,
) -> LatentRegression:
    """One jurisdiction's latent regression, with its weights and schools."""
    weights, schools = assessment.sample.weight, assessment.sample.school
    return fit_latent_regression(
        assessment.responses,
        parameters,
        conditioning,
        options,
        weights=weights,
        schools=schools,
        start=start,
        covariance_prior=covariance_prior,
    )


def jurisdiction_seed(seed: int, name: str) -> list[int]:
    """A seed that depends on no other jurisdiction."""
    return [seed, int.from_bytes(sha256(name.encode()).digest()[:8])]


class _FittedAlone(NamedTuple):
    """A jurisdiction that will borrow has no `imputation` yet."""

    evidence: CovarianceEvidence
    parameters: RegressionParameters
    imputation: Imputation | None


@dataclass(frozen=True, eq=False)
class _Task:
    """What is done to one jurisdiction, perhaps on another machine."""

    items: ItemParameters
    model: PopulationModelOptions
    draws: PlausibleValueOptions | None
    key_terms: Sequence[str | Term]
    seed: int

    def alone(self, piece: tuple[Assessment, bool]) -> _FittedAlone:
        assessment, will_borrow = piece
        model = self.model.model_copy(update={"tolerance": _LENDING_TOLERANCE}) if will_borrow else self.model
        with _naming_jurisdiction(assessment):
            conditioning = condition(assessment, self.items, self.model, self.key_terms)
            fit = fit_model(assessment, self.items, conditioning, model)
        imputation = None if will_borrow else self._draw(assessment, conditioning, fit)
        return _FittedAlone(CovarianceEvidence.of(fit), fit.parameters, imputation)

    def borrowing(self, prior: CovariancePrior, piece: tuple[Assessment, RegressionParameters]) -> Imputation:
        assessment, start = piece
        with _naming_jurisdiction(assessment):
            conditioning = condition(assessment, self.items, self.model, self.key_terms)
            fit = fit_model(assessment, self.items, conditioning, self.model, start=start, covariance_prior=prior)
        return self._draw(assessment, conditioning, fit)

    def _draw(self, assessment: Assessment, conditioning: ConditioningSet, fit: LatentRegression) -> Imputation:
        name = str(assessment.jurisdiction[0])
        theta = draw_plausible_values(fit, self.draws, seed=jurisdiction_seed(self.seed, name))
        summary = {
            "jurisdiction": name,
            "n": len(assessment),
            "without_responses": fit.n_without_responses,
            "contrasts": len(conditioning.contrasts),
            "direct": conditioning.n_direct - 1,
            "components": len(conditioning.names) - conditioning.n_direct,
            "variance_retained": conditioning.variance_retained,
            "schools": fit.design.n_schools,
            "school_variance_ratio": fit.school_variance_ratio,
            "iterations": fit.em.iterations,
            "log_likelihood": fit.log_likelihood,
            "distance": fit.em.distance,
            "converged": True,
        }
        contrasts = conditioning.contrasts.assign(jurisdiction=name)[["jurisdiction", *conditioning.contrasts]]
        contrasts.loc[list(fit.parameters.promoted), "role"] = "promoted"
        correlations = _correlations(name, fit, np.asarray(theta), assessment.sample.weight)
        return Imputation(dict(zip(fit.scales, theta, strict=True)), pd.DataFrame([summary]), contrasts, correlations)


@contextmanager
def _naming_jurisdiction(assessment: Assessment) -> Iterator[None]:
    name = str(assessment.jurisdiction[0])
    try:
        yield
    except InputError as error:
        raise error if name == ALL else type(error)(f"In jurisdiction {name}: {error}") from None


def _correlations(name: str, fit: LatentRegression, theta: Floats, weights: Floats) -> pd.DataFrame:
    share = weights / weights.sum()
    deviations = ((theta - (share @ theta)[:, None]) * np.sqrt(share)[:, None]).reshape(len(theta), -1)
    total = deviations @ deviations.T
    first, second = np.triu_indices(len(total), 1)
    scales = np.array(fit.scales, dtype=object)
    table = {"jurisdiction": name, "scale": scales[first], "versus": scales[second]}
    for kind, matrix in (("residual", fit.covariance.to_numpy()), ("total", total)):
        table[kind] = matrix[first, second] / np.sqrt(matrix[first, first] * matrix[second, second])
    return pd.DataFrame(table)
