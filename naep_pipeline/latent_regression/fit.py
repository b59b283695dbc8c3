"""The latent regression stage, as a configuration of the engine: held items, and a free population."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.conditioning import ConditioningSet
from naep_pipeline.conditioning.candidates import Candidates
from naep_pipeline.data import expand
from naep_pipeline.data.limits import MAX_QUADRATURE_POINTS
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import (
    ByMoments,
    ExpectationPropagation,
    Fit,
    GaussHermite,
    Grid,
    Laplace,
    LatentModel,
    Likelihood,
    Regression,
    Subtest,
    choose_grid,
    fit_by_em,
)
from naep_pipeline.latent.likelihood import score_matrix
from naep_pipeline.latent.populations.regression import Design, RegressionParameters
from naep_pipeline.latent.populations.regression.covariance_prior import CovariancePrior
from naep_pipeline.latent.populations.regression.variances import Free
from naep_pipeline.latent.posteriors.moments import MomentMethod
from naep_pipeline.latent.space import INTERPOLATION
from naep_pipeline.latent_regression.options import PopulationModelOptions
from naep_pipeline.latent_regression.promotion import most_promoted, promoted_contrasts
from naep_pipeline.latent_regression.result import LatentRegression
from naep_pipeline.parallel import threads

FEWEST_STUDENTS = 30
_PRIOR_PRECISION = 10.0  # allowed for beside the items' information, in choosing the grid
_USUAL_POINTS = 1_100  # of a Gauss-Hermite rule, over all dimensions
_STARTING_CORRELATION = 0.8
_FIRST_TOLERANCE = 0.5  # of the fit whose residuals choose the promoted contrasts


@threads()
def fit_latent_regression(
    responses: pd.DataFrame,
    parameters: ItemParameters,
    conditioning: ConditioningSet,
    options: PopulationModelOptions | None = None,
    *,
    weights: ArrayLike | None = None,
    schools: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    start: RegressionParameters | None = None,
    direct_ratio: float = 9.0,
    covariance_prior: CovariancePrior | None = None,
) -> LatentRegression:
    """Fit `θ_i ~ N(Γ'x_i + u_school, Σ_i)` to one population's responses, with the items held fixed.

    The conditioning set and any Series are matched to `responses` by index, and the results are in its order.

    Parameters
    ----------
    responses : DataFrame
        Scores, with a column for each item, and NaN where the item does not count.
    parameters : ItemParameters
        Each of their scales is a dimension of θ.
    conditioning : ConditioningSet
        The predictors x.
    options : PopulationModelOptions, optional
        The keys of `[conditioning]`.
    weights : array_like, optional
        One for each student.
    schools : array_like, optional
        A label for each student.
    groups : array_like, optional
        Likewise, the groups that get a covariance matrix of their own, in place of `options.covariance_by`.
    start : RegressionParameters, optional
        The `parameters` of a fit of the same model to similar data. Its promoted contrasts are kept.
    direct_ratio : float
        An unshrunk coefficient's prior variance over Σ.
    covariance_prior : CovariancePrior, optional
        On Σ, such as `impute` makes from all the jurisdictions. By default, a weak one.

    Returns
    -------
    LatentRegression

    Raises
    ------
    ConvergenceError
        If the fit has not converged, or a scale has no residual variance.

    References
    ----------
    Mislevy (1991), Psychometrika 56, 177-196. Thomas (1993), Journal of Computational and Graphical Statistics 2,
    309-322.
    """
    options = options or PopulationModelOptions()
    students, scales = responses.index, list(dict.fromkeys(parameters.scales))
    conditioning = conditioning.in_order_of(students)
    schools, groups = aligned(schools, students, "schools"), aligned(groups, students, "groups")
    if groups is None and options.covariance_by:
        groups = _covariance_groups(conditioning, options.covariance_by)
    subtests = held_subtests(responses, parameters)
    posterior = ByMoments(subtests, moment_method(options, len(scales)))
    weight = relative_weights(weights, students) * posterior.answered.any(axis=1)
    _check_size(posterior.answered, scales, conditioning, weight)
    school = _codes(schools, len(weight), "school") if schools is not None and options.school_effects else None
    group = None if groups is None else _codes(groups, len(weight), "group")
    scales_variance = conditioning.is_group & (options.group_variances and groups is None)
    predictors = conditioning.predictors
    design = Design(
        predictors, conditioning.n_direct, weight, school, group, predictors[:, scales_variance], conditioning.is_group
    )

    is_joint = options.subscales == "joint" or len(scales) == 1
    initial = Regression.starting_values(design, len(scales), _STARTING_CORRELATION if is_joint else 0.0)
    free: Free = "everything" if is_joint else "each scale"
    regression = Regression(
        design, initial, options.shrinkage, direct_ratio, free, covariance_prior or CovariancePrior()
    )
    model, first = LatentModel(subtests, regression, posterior, weight), None
    candidates = conditioning.candidates if options.shrinkage and options.promotion else None
    if start is not None:
        if candidates and start.promoted and max(start.promoted) < len(candidates.mean):
            model = _promote(model, candidates, start.promoted)
        start.require_same_model(model.population.parameters)
        if is_joint:  # scales that are fitted apart must start uncorrelated
            model = replace(model, population=replace(model.population, parameters=start))
    elif candidates and most_promoted(design):
        first = _run_em(model, options.model_copy(update={"tolerance": _FIRST_TOLERANCE}))
        model = _promote(first.model, candidates, promoted_contrasts(candidates, design, first.population_step))
    fit = _run_em(model, options, first)
    if not is_joint:
        fit = _run_em(replace(fit.model, population=replace(fit.model.population, free="correlations")), options, fit)

    log_sd = fit.model.population.parameters.log_sd
    if log_sd.min() < np.log(0.7 * subtests[0].grid.spacing):
        raise ConvergenceError(
            f"Scale {scales[log_sd.argmin()]} has almost no residual variance (an SD of {np.exp(log_sd.min()):.2g}). "
            "Check the responses, and that no conditioning variable is the score."
        )
    promoted = candidates.labels(fit.model.population.parameters.promoted) if candidates else []
    return LatentRegression(scales, conditioning.names + promoted, fit, conditioning.held)


def held_subtests(responses: pd.DataFrame, parameters: ItemParameters) -> list[Subtest]:
    """Each scale's items and responses, on one grid that suits the best measured student."""
    scores, by_scale = score_matrix(responses, parameters.names), parameters.by_scale()
    likelihoods = [
        Likelihood.pack(scores[parameters.scales == scale], items.max_score, items.names, responses.index)
        for scale, items in by_scale.items()
    ]
    information = np.zeros((len(responses), 17), dtype=np.float32)
    for likelihood, items in zip(likelihoods, by_scale.values(), strict=True):
        of_items = items.information(np.linspace(-4, 4, information.shape[1])).astype(np.float32)
        whatever_the_score = np.repeat(of_items[:, None], items.max_score.max() + 1, axis=1)
        likelihood.student_sums(likelihood.pattern_sums(whatever_the_score), out=information)
    low, high = np.clip([parameters.b.min() - 3, parameters.b.max() + 3], [-15, 6], [-6, 15])
    grid = choose_grid((low, high), information.max(initial=0) + _PRIOR_PRECISION, INTERPOLATION)
    return [Subtest(own, items.coefficients, grid) for own, items in zip(likelihoods, by_scale.values(), strict=True)]


def moment_method(options: PopulationModelOptions, n_scales: int) -> Callable[[Grid, Booleans], MomentMethod]:
    """The method that `options.posterior` names. A Gauss-Hermite rule beyond the limit is refused."""
    if options.posterior != "gauss-hermite":
        return Laplace if options.posterior == "laplace" else ExpectationPropagation
    nodes = options.nodes or int(np.clip(_USUAL_POINTS ** (1 / n_scales), 3, 21))
    if nodes**n_scales > MAX_QUADRATURE_POINTS:
        raise InputError(
            f"gauss-hermite with {nodes} nodes on {n_scales} scales needs {nodes**n_scales:,} points; the limit "
            f'is {MAX_QUADRATURE_POINTS:,}. Lower [conditioning] nodes, or use posterior = "ep".'
        )
    return partial(GaussHermite, nodes=nodes)


def _promote(
    model: LatentModel[Regression], candidates: Candidates, contrasts: Sequence[int]
) -> LatentModel[Regression]:
    """The same model with these contrasts as well, whose coefficients start from 0."""
    regression = model.population
    design = regression.design.with_promoted(candidates.columns(contrasts))
    parameters = regression.parameters.with_promoted(tuple(contrasts))
    return replace(model, population=replace(regression, design=design, parameters=parameters))


def _run_em(
    model: LatentModel[Regression], options: PopulationModelOptions, after: Fit[Regression] | None = None
) -> Fit[Regression]:
    used, trace = (after.iterations, after.trace) if after else (0, ())
    fit = fit_by_em(model, tolerance=options.tolerance, max_iterations=options.max_iterations - used)
    if not fit.converged:
        raise ConvergenceError(
            f"The population model had not converged after {used + fit.iterations} steps (still moving by "
            f"{fit.distance:.2g}), so no tables were made. Raise [conditioning] max_iterations, "
            'use posterior = "ep", or use fewer variables or subscales.'
        )
    return replace(fit, iterations=used + fit.iterations, trace=(*trace, *fit.trace))


def _covariance_groups(conditioning: ConditioningSet, variable: str) -> Integers:
    background = pd.DataFrame() if conditioning.background is None else conditioning.background
    name = expand([variable], list(background), where="[conditioning] covariance_by")[0]
    return pd.Categorical(background[name]).codes


def _codes(labels: ArrayLike, n_students: int, kind: str) -> Integers:
    codes = pd.factorize(np.asarray(labels), use_na_sentinel=False)[0]
    if len(codes) != n_students:
        raise InputError(f"There are {len(codes)} {kind} labels for {n_students} students. Give one for each.")
    return codes


def _check_size(answered: Booleans, scales: list[str], conditioning: ConditioningSet, weights: Floats) -> None:
    if len(conditioning.predictors) != len(weights):
        raise InputError(
            f"The conditioning set has {len(conditioning.predictors)} students and the responses {len(weights)}. "
            "Build both from the same rows."
        )
    counts = answered[weights > 0].sum(axis=0)
    check_responders(int(counts.min()), scales[counts.argmin()], conditioning.n_direct)


def check_responders(count: int, scale: str, n_direct: int) -> None:
    """Refuse a scale with too few students for a model of `n_direct` unshrunk predictors, the intercept included."""
    needed = max(FEWEST_STUDENTS, 2 * n_direct)
    if count < needed:
        raise InputError(
            f"Only {count} students have responses on scale {scale}: too few to model, as {n_direct - 1} direct "
            f"contrasts need {needed}. Merge this jurisdiction with another, leave it out with [data] keep, or report "
            "fewer groups."
        )
