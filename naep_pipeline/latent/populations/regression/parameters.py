"""The latent regression's parameters, in a form that any extrapolation leaves valid."""

from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError

COMPONENTS, SCHOOLS = range(2)  # the kinds of random effect
lower_triangle = cache(np.tril_indices)  # in a small model, it would take a twentieth of each step


@dataclass(frozen=True, eq=False)
class RegressionParameters:
    """Of `θ_i = Γ'x_i + u_school + e_i`, where `e_i ~ N(0, exp(α'z_i) Σ_group)`.

    Attributes
    ----------
    coefficients : ndarray
        Γ, `(n_predictors, n_scales)`.
    school_effects : ndarray
        u, `(n_schools, n_scales)`.
    log_sd, correlation_terms : ndarray
        The residual covariance Σ; see `with_covariance`.
    log_variance_ratios : ndarray
        `(2, 2)`: the variance of a component's coefficients, and of a school's effects, as log multiples of Σ; each
        in the direction that the scales share, and in those between them.
    variance_coefficients : ndarray
        α, each reporting group's effect on the log of the residual variance.
    log_group_covariances : ndarray
        `(n_groups, n_scales, n_scales)`, the matrix logarithm of each group's covariance relative to Σ.
    promoted : tuple of int
        The conditioning set's contrasts that the last coefficients belong to. They are chosen, not estimated.
    """

    coefficients: Floats
    school_effects: Floats
    log_sd: Floats
    correlation_terms: Floats
    log_variance_ratios: Floats
    variance_coefficients: Floats
    log_group_covariances: Floats
    promoted: tuple[int, ...] = ()

    def with_covariance(self, covariance: Floats) -> Self:
        """With this Σ. The rows of its Cholesky factor, relative to their diagonal, set the correlations alone."""
        root = np.linalg.cholesky(covariance)
        terms = np.arcsinh(root / root.diagonal()[:, None])[lower_triangle(len(root), -1)]
        return replace(self, log_sd=np.log(covariance.diagonal()) / 2, correlation_terms=terms)

    @cached_property
    def root(self) -> Floats:
        """The Cholesky factor of Σ."""
        rows = np.eye(len(self.log_sd))
        rows[lower_triangle(len(rows), -1)] = np.sinh(self.correlation_terms)
        return rows * (np.exp(self.log_sd) / np.linalg.norm(rows, axis=1))[:, None]

    @cached_property
    def group_roots(self) -> Floats:
        """`(n_groups, n_scales, n_scales)`: each times its transpose is a group's covariance."""
        if len(self.log_group_covariances) == 1:
            return self.root[None]
        values, vectors = np.linalg.eigh(self.log_group_covariances)
        return self.root @ (vectors * np.exp(values / 2)[:, None]) @ vectors.mT

    def variance_ratios(self, kind: int, specificity: Floats) -> Floats:
        """The variance of the `COMPONENTS`' coefficients or of the `SCHOOLS`' effects, as a multiple of Σ.

        specificity: of each direction, from 0 for the one that the scales share to 1 for one between them.
        """
        common, between = self.log_variance_ratios[kind]
        return np.exp(common + specificity * (between - common))

    def with_promoted(self, contrasts: tuple[int, ...]) -> Self:
        """With coefficients of 0 for these further contrasts."""
        coefficients = np.pad(self.coefficients, ((0, len(contrasts)), (0, 0)))
        return replace(self, coefficients=coefficients, promoted=self.promoted + contrasts)

    def require_same_model(self, other: Self) -> None:
        """Refuse these as starting values for a model of another size."""
        counted = {
            "log_sd": "scales",
            "coefficients": "predictors",
            "school_effects": "schools",
            "variance_coefficients": "groups with a variance of their own",
            "log_group_covariances": "covariance matrices",
        }
        for field, things in counted.items():
            mine, theirs = len(getattr(self, field)), len(getattr(other, field))
            if mine != theirs:
                raise InputError(
                    f"`start` is of a model with {mine} {things}, and this one has {theirs}. Start from a fit of the "
                    "same model, or leave it out."
                )

    def flatten(self) -> Floats:
        """All the estimated parameters, end to end."""
        return np.concatenate([getattr(self, field.name).ravel() for field in fields(self)[:-1]])

    def with_values(self, point: Floats) -> Self:
        """The inverse of `flatten`, for parameters of the same sizes as these."""
        parts: dict[str, Any] = {}
        start = 0
        for field in fields(self)[:-1]:
            like = getattr(self, field.name)
            parts[field.name] = point[start : start + like.size].reshape(like.shape)
            start += like.size
        return replace(self, **parts)
