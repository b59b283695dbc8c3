"""Each hot kernel's time on one thread, beside a floor: the least that this processor needs for the same work.

The floors are measured here too: arithmetic at the rate of a large matrix product, or NumPy doing only the part of the
job that cannot be avoided.
"""

import numpy as np

from naep_pipeline.conditioning.reduction import principal_axes
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import ReportOptions, estimate
from naep_pipeline.imputation import draw_plausible_values
from naep_pipeline.imputation.impute import condition, fit_model
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import Grid, Likelihood, OnGrid, Subtest
from naep_pipeline.latent.posteriors.grid import GridPrior
from naep_pipeline.latent.posteriors.sampling import PROPOSALS
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.parallel import threads
from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population
from tests.benchmarks.processes import best_of

N, SCALES, VALUES, NODES, CONTRASTS = 20_000, 5, 20, 48, 1_500


@threads(1)
def measure():
    rng = np.random.default_rng(0)
    square = rng.standard_normal((CONTRASTS, CONTRASTS))
    flops = 2 * CONTRASTS**3 / best_of(3, lambda: square @ square.copy())
    shape = SimulationOptions(students=N, schools=800, schools_per_sampled_school=2, questions=5)
    table = make_items(shape, rng)
    data = draw_sample(make_population(shape, rng), table, shape, rng).to_assessment()
    items, model = ItemParameters.from_frame(table), PopulationModelOptions(variables=["Q*"])
    fit = fit_model(data, items, condition(data, items, model, []), model)
    kernels = {
        "Calibration E-step": _e_step(items, rng, flops),
        "Expectation propagation": _propagation(fit, flops),
        "Drawing plausible values": (
            lambda: draw_plausible_values(fit),
            best_of(3, lambda: rng.standard_normal(N * VALUES * (SCALES + PROPOSALS * (SCALES + 5)))),
            "making its random numbers",
        ),
        "Tables": _tables(data, rng),
        "Principal components": (
            lambda symmetric=square + square.T: principal_axes(symmetric, 0.9, 170),
            4 / 3 * CONTRASTS**3 / flops,
            "reduction to tridiagonal form at peak rate",
        ),
    }
    rows = [(name, best_of(3, call), floor, what) for name, (call, floor, what) in kernels.items()]
    return [
        {"kernel": name, "seconds": seconds, "floor": floor, "distance": seconds / floor, "floor_is": what}
        for name, seconds, floor, what in rows
    ] + [{"kernel": f"peak rate: {flops / 1e9:.0f} GFLOP/s"}]


def _e_step(items, rng, flops):
    """A multiplication and an addition for each node of each bundle, and four more operations a node."""
    items = items[:60]
    scores = np.ascontiguousarray(items.simulate(rng.standard_normal(N), rng).T)
    likelihood = Likelihood.pack(scores, items.max_score, items.names, range(N))
    subtest = Subtest(likelihood, items.coefficients, Grid(np.linspace(-5, 5, NODES)))
    arguments = [subtest], GridPrior(np.full((1, NODES), 1 / NODES), np.zeros(N, int)), np.ones(N)
    work = NODES * (2 * np.count_nonzero(likelihood.patterns) + 4 * N)
    return lambda: OnGrid().expect(*arguments), work / flops, "its arithmetic at peak rate"


def _propagation(fit, flops):
    """One sweep: about 11 operations a node, out to six SDs of the posterior; and the K × K updates."""
    seen = fit.posterior
    nodes = 12 * np.sqrt(np.einsum("ikk->ik", seen.covariance)).sum() / fit.em.model.subtests[0].grid.spacing
    work = 11 * nodes + N * 8 * SCALES**3

    def sweep():
        return [kernel.moments(fit.prior.select(rows)) for rows, kernel in fit.em.model.posterior.pieces]

    return sweep, work / flops, "its arithmetic at peak rate"


def _tables(data, rng):
    values, report = rng.standard_normal((N, VALUES)), ReportOptions(by=["SEX", "GROUP", "PARENTS", "LOCALE", "LUNCH"])
    floor = best_of(3, lambda: [column.copy().argsort() for column in values.T])
    return lambda: estimate({"math": values}, data, DesignOptions(method="jk2"), report), floor, "sorting each value"
