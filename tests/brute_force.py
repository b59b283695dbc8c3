"""Posterior moments by importance sampling, in plain NumPy and with no grid: the twin of every kernel."""

import numpy as np
from scipy import stats

from naep_pipeline.latent.posteriors.moments import LikelihoodTables
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.latent_regression.fit import moment_method


def log_likelihood(items, scores, theta):
    """One student's, on one scale, straight from the models' formulas."""
    total = np.zeros(len(theta))
    for j in np.flatnonzero(~np.isnan(scores)):
        z = items.D[j] * items.a[j] * (theta[:, None] - items.b[j] + items.steps[j, : items.max_score[j]])
        if items.models[j] == "GPCM":
            z = np.column_stack([np.zeros(len(theta)), z.cumsum(axis=1)])
            total += z[:, int(scores[j])] - np.logaddexp.reduce(z, axis=1)
        else:
            right = items.c[j] + (1 - items.c[j]) / (1 + np.exp(-z[:, 0]))
            total += scores[j] * np.log(right) + (1 - scores[j]) * np.log((1 - items.c[j]) / (1 + np.exp(z[:, 0])))
    return total


def log_likelihoods(items, scores, theta):
    """`(n_students, n_theta)` from `scores: (n_students, n_items)`, for items of any model."""
    credit = np.fmax(1 - np.abs(scores[:, :, None] - np.arange(items.max_score.max() + 1)), 0)
    return np.einsum("ijk,jkq->iq", credit, items.log_probabilities(theta))


def posterior_moments(fit, items, students, points=2**14):
    """The means, variances and skewnesses, each `(n_students, n_scales)`, and the log marginal likelihoods."""
    prior = fit.prior
    z = stats.norm.ppf(stats.qmc.Sobol(len(fit.scales), seed=1).random(points))
    out, log_marginals = [], []
    for i in students:
        theta = fit.posterior.mean[i] + 1.35 * z @ np.linalg.cholesky(fit.posterior.covariance[i]).T
        height = (z**2).sum(axis=1) / 2
        height += stats.multivariate_normal(
            prior.mean[i], prior.variance_factor[i] * prior.covariance[prior.group[i]]
        ).logpdf(theta)
        for k, (own, subtest) in enumerate(zip(items.by_scale().values(), fit.em.model.subtests, strict=True)):
            height += log_likelihood(own, subtest.likelihood.scores[:, i], theta[:, k])
        weight = np.exp(height - height.max())
        mean = np.average(theta, axis=0, weights=weight)
        second, third = (np.average((theta - mean) ** power, axis=0, weights=weight) for power in (2, 3))
        log_volume = np.linalg.slogdet(2 * np.pi * 1.35**2 * fit.posterior.covariance[i])[1] / 2
        log_marginals.append(height.max() + np.log(weight.mean()) + log_volume)
        out.append((mean, second, third / second**1.5))
    return *np.moveaxis(out, 1, 0), np.array(log_marginals)


def make_kernel(name, fit, students):
    """The named method of posterior moments, for the first students of a fit."""
    subtests = fit.em.model.subtests
    method = moment_method(PopulationModelOptions(posterior=name), len(subtests))
    kernel = method(subtests[0].grid, fit.em.model.posterior.answered[:students])
    kernel.load(LikelihoodTables(subtests, kernel.item_table).of(slice(0, students)))
    return kernel


def kernel_errors(kernel, fit, students, truth):
    """The RMS errors of a kernel's means, of its variances (relative), and of its log marginal likelihoods."""
    mean, covariance, log_marginal = kernel.moments(fit.prior.select(slice(0, students)))
    errors = mean - truth[0], covariance.diagonal(axis1=1, axis2=2) / truth[1] - 1, log_marginal - truth[3]
    return tuple(float(np.sqrt(np.mean(error**2))) for error in errors)
