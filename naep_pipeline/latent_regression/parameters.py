"""The population model's parameters, in a form that any extrapolation leaves valid."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError


@dataclass(frozen=True, eq=False)
class Parameters:
    """coefficients: (n_predictors, n_scales); school_effects: (n_schools, n_scales).
    log_sd, angles: the residual covariance Σ; see `describe`.
    log_ratios: the variance of a component's coefficients and of a school's effects, as log multiples of Σ.
    log_spreads: each reporting group's effect on the log of the residual variance.
    departures: (n_groups, n_scales, n_scales), the matrix logarithm of each group's covariance relative to Σ.
    """

    coefficients: Floats
    school_effects: Floats
    log_sd: Floats
    angles: Floats
    log_ratios: Floats
    log_spreads: Floats
    departures: Floats

    @staticmethod
    def describe(covariance: Floats) -> dict[str, Floats]:
        """Log SDs, and the Cholesky factor's rows relative to their diagonal, which set the correlations alone."""
        root = np.linalg.cholesky(covariance)
        angles = np.arcsinh(root / root.diagonal()[:, None])[np.tril_indices(len(root), -1)]
        return {"log_sd": np.log(covariance.diagonal()) / 2, "angles": angles}

    @cached_property
    def root(self) -> Floats:
        """The Cholesky factor of Σ."""
        rows = np.eye(len(self.log_sd))
        rows[np.tril_indices(len(rows), -1)] = np.sinh(self.angles)
        return rows * (np.exp(self.log_sd) / np.linalg.norm(rows, axis=1))[:, None]

    @cached_property
    def group_roots(self) -> Floats:
        """`(n_groups, n_scales, n_scales)`: each times its transpose is a group's covariance."""
        values, vectors = np.linalg.eigh(self.departures)
        return self.root @ (vectors * np.exp(values / 2)[:, None]) @ vectors.mT

    def require_same_model(self, other: Self) -> None:
        """Refuse these as starting values for a model of another size."""
        counted = {
            "log_sd": "scales",
            "coefficients": "predictors",
            "school_effects": "schools",
            "log_spreads": "groups with a variance of their own",
            "departures": "covariance matrices",
        }
        for field, things in counted.items():
            mine, theirs = len(getattr(self, field)), len(getattr(other, field))
            if mine != theirs:
                raise InputError(
                    f"`start` is of a model with {mine} {things}, and this one has {theirs}. Start from a fit of the "
                    "same model, or leave it out."
                )

    def flatten(self) -> Floats:
        return np.concatenate([getattr(self, field.name).ravel() for field in fields(self)])

    def with_values(self, point: Floats) -> Self:
        shapes = [getattr(self, field.name) for field in fields(self)]
        parts = np.split(point, np.cumsum([shape.size for shape in shapes[:-1]]))
        return type(self)(*(part.reshape(shape.shape) for part, shape in zip(parts, shapes, strict=True)))
