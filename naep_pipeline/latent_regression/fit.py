"""The latent regression stage, for one population."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.acceleration import find_fixed_point
from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.drawn import Held
from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.conditioning import ConditioningSet
from naep_pipeline.data import expand
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression.effects import Design, Equations
from naep_pipeline.latent_regression.em import Expectations, Part, PopulationModel
from naep_pipeline.latent_regression.expectation_propagation import ExpectationPropagation
from naep_pipeline.latent_regression.laplace import GaussHermite, Laplace
from naep_pipeline.latent_regression.likelihood import Likelihood
from naep_pipeline.latent_regression.options import PopulationModelOptions
from naep_pipeline.latent_regression.parameters import Parameters
from naep_pipeline.latent_regression.posterior import Posterior
from naep_pipeline.parallel import chunks, map_threads, threads

FEWEST_STUDENTS = 30
_STUDENTS_A_PIECE = 2_200
_ROUGH_TOLERANCE = 0.03
_STEPS_A_ROUND = 40


@dataclass(frozen=True, eq=False, repr=False)
class LatentRegression(Summarised):
    """A converged fit. `trace` holds the length of each EM step; `distance` is how far the optimum may still be."""

    likelihood: Likelihood
    predictor_names: list[str]
    model: PopulationModel
    parameters: Parameters
    posterior: Expectations
    equations: Equations
    iterations: int
    distance: float
    trace: tuple[float, ...]
    held: Held | None

    @property
    def scales(self) -> list[str]:
        return self.likelihood.scales

    @property
    def coefficients(self) -> pd.DataFrame:
        return pd.DataFrame(self.parameters.coefficients, index=self.predictor_names, columns=self.scales)

    @property
    def covariance(self) -> pd.DataFrame:
        """The residual covariance Σ."""
        return pd.DataFrame(self.parameters.root @ self.parameters.root.T, index=self.scales, columns=self.scales)

    @property
    def school_variance_ratio(self) -> float:
        """The schools' covariance as a multiple of Σ; NaN without school effects."""
        return float(np.exp(self.parameters.log_ratios[1])) if self.model.design.n_schools else np.nan

    def _summary(self) -> str:
        return f"{', '.join(self.scales)} on {len(self.predictor_names):,} predictors, in {self.iterations} steps"

    def _main_table(self) -> pd.DataFrame:
        return self.coefficients.rename_axis("predictor").reset_index(allow_duplicates=True)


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
    start: Parameters | None = None,
    direct_ratio: float = 9.0,
) -> LatentRegression:
    """Fit `θ_i ~ N(Γ'x_i + u_school, Σ_i)` with the items held fixed, or raise `ConvergenceError`.

    The conditioning set and any Series are matched to `responses` by index, and the results are in its order.

    schools: a label for each student.
    groups: likewise, the groups that get a covariance matrix of their own, in place of `options.covariance_by`.
    start: the parameters of the same model on similar data.
    direct_ratio: an unshrunk coefficient's prior variance over Σ.
    """
    options = options or PopulationModelOptions()
    students = responses.index
    conditioning = conditioning.in_order_of(students)
    schools, groups = aligned(schools, students, "schools"), aligned(groups, students, "groups")
    if groups is None and options.covariance_by:
        groups = _covariance_groups(conditioning, options.covariance_by)
    likelihood = Likelihood.from_responses(responses, parameters)
    weight = relative_weights(weights, students) * likelihood.answered.any(axis=1)
    _check_size(likelihood, conditioning, weight)
    school = _codes(schools, len(weight), "school") if schools is not None and options.school_effects else None
    design = Design(conditioning.predictors, conditioning.n_direct, weight * weight.sum() / (weight @ weight), school)
    group = np.zeros(len(weight), dtype=np.intp) if groups is None else _codes(groups, len(weight), "group")
    spreads = conditioning.predictors[:, conditioning.is_group & (options.group_variances and groups is None)]
    pieces = chunks(len(weight), _STUDENTS_A_PIECE)
    kernels = list(zip(pieces, map_threads(partial(make_kernel, options, likelihood), pieces), strict=True))
    model = PopulationModel(design, kernels, group, np.ascontiguousarray(spreads), options.shrinkage, direct_ratio)

    n_scales = len(likelihood.scales)
    parts: list[Part] = ["each scale", "correlations"]
    if options.subscales == "joint" or n_scales == 1:
        parts = ["everything"]
    now = model.starting_values(n_scales, 0.8 if len(parts) == 1 else 0.0)
    if start is not None:
        start.require_same_model(now)
        now = start if len(parts) == 1 else now  # scales that are fitted apart must start uncorrelated
    trace: list[float] = []
    for part in parts:
        now, distance = _converge(model, now, part, options, trace)
    if now.log_sd.min() < np.log(0.7 * likelihood.spacing):
        raise ConvergenceError(
            f"Scale {likelihood.scales[now.log_sd.argmin()]} has almost no residual variance (an SD of "
            f"{np.exp(now.log_sd.min()):.2g}). Check the responses, and that no conditioning variable is the score."
        )
    assert model.expectations is not None
    assert model.equations is not None
    results = model.expectations, model.equations, len(trace), distance, tuple(trace)
    return LatentRegression(likelihood, conditioning.names, model, now, *results, conditioning.held)


def make_kernel(options: PopulationModelOptions, likelihood: Likelihood, rows: slice) -> Posterior:
    if options.posterior == "gauss-hermite":
        return GaussHermite(likelihood, rows, options.nodes)
    return (Laplace if options.posterior == "laplace" else ExpectationPropagation)(likelihood, rows)


def _converge(
    model: PopulationModel, now: Parameters, part: Part, options: PopulationModelOptions, trace: list[float]
) -> tuple[Parameters, float]:
    """A rough round and then fine ones, each with the direct contrasts' information worked out afresh."""

    def update(point: Floats) -> tuple[Floats, float]:
        try:
            step = model.step(now.with_values(point), part).flatten() - point
        except np.linalg.LinAlgError:  # a leap too far, which is then refused
            step = np.full(len(point), np.nan)
        trace.append(float(np.linalg.norm(step)))
        return step, -np.log(trace[-1] + 1e-300)

    tolerance = _ROUGH_TOLERANCE
    while True:
        model.correction = None
        most = min(_STEPS_A_ROUND, options.max_iterations - len(trace))
        with np.errstate(all="ignore"):
            found = find_fixed_point(update, now.flatten(), tolerance=tolerance, max_iterations=most, slack=0.7)
        now = now.with_values(found.point)
        if found.converged and tolerance == options.tolerance:
            return now, found.distance
        if len(trace) >= options.max_iterations or not np.isfinite(found.distance):
            raise ConvergenceError(
                f"The population model had not converged after {len(trace)} steps (still moving by "
                f"{found.distance:.2g}), so no tables were made. Raise [conditioning] max_iterations, "
                'use posterior = "ep", or use fewer variables or subscales.'
            )
        tolerance = options.tolerance


def _covariance_groups(conditioning: ConditioningSet, variable: str) -> Integers:
    background = pd.DataFrame() if conditioning.background is None else conditioning.background
    name = expand([variable], list(background), where="[conditioning] covariance_by")[0]
    return pd.Categorical(background[name]).codes


def _codes(labels: ArrayLike, n_students: int, kind: str) -> Integers:
    codes = pd.factorize(np.asarray(labels), use_na_sentinel=False)[0]
    if len(codes) != n_students:
        raise InputError(f"There are {len(codes)} {kind} labels for {n_students} students. Give one for each.")
    return codes


def _check_size(likelihood: Likelihood, conditioning: ConditioningSet, weights: Floats) -> None:
    if len(conditioning.predictors) != len(weights):
        raise InputError(
            f"The conditioning set has {len(conditioning.predictors)} students and the responses {len(weights)}. "
            "Build both from the same rows."
        )
    counts = likelihood.answered[weights > 0].sum(axis=0)
    check_responders(int(counts.min()), likelihood.scales[counts.argmin()], conditioning.n_direct)


def check_responders(count: int, scale: str, n_direct: int) -> None:
    """Refuse a scale with too few students for a model of `n_direct` unshrunk predictors, the intercept included."""
    needed = max(FEWEST_STUDENTS, 2 * n_direct)
    if count < needed:
        raise InputError(
            f"Only {count} students have responses on scale {scale}: too few to model, as {n_direct - 1} direct "
            f"contrasts need {needed}. Merge this jurisdiction with another, leave it out with [data] keep, or report "
            "fewer groups."
        )
