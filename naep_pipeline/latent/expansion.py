"""Parameter expansion (Liu, Rubin and Wu, 1998): a step that shifts and stretches the metric under all items at once.

The data say nothing of the origin and the unit of θ. Only the reference group and the priors hold them, and plain EM is
slowest in those directions.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.model import LatentModel
from naep_pipeline.latent.populations.groups import NormalGroups

_LONGEST_SHIFT, _LONGEST_STRETCH = 0.5, 0.3


@dataclass(frozen=True, eq=False)
class ParameterExpansion:
    """Each array has the shift of every dimension, and then its stretch. A `variance` is 0 where items hold it."""

    variance: Floats
    longest: Floats

    @classmethod
    def of(cls, model: LatentModel[Any]) -> Self | None:
        """None unless the model has normal groups, of which one sets the metric."""
        groups = model.population
        if not isinstance(groups, NormalGroups) or groups.is_free.all():
            return None
        (subtest,), count = model.subtests, groups.grid.n_dimensions
        is_held = ~groups.is_free[:, : 2 * count]
        sizes = np.bincount(groups.group, model.weights * (subtest.likelihood.n_responses > 0), len(is_held))
        of_students = sizes @ is_held * np.repeat([1, 2], count)
        information = of_students + np.repeat(subtest.parameter_map.priors.metric_information, count)
        variance = np.divide(1, information, out=np.zeros(2 * count), where=is_held.any(axis=0))
        return cls(variance, np.repeat([_LONGEST_SHIFT, _LONGEST_STRETCH], count))

    def step(
        self, model: LatentModel[Any], item_score: Floats, population_score: Floats
    ) -> tuple[Floats, Floats | float]:
        """The changes of the items' coefficients, and of the population's free parameters."""
        of_items = model.subtests[0].coefficients.metric_directions().reshape(len(self.variance), -1)
        score = of_items @ item_score.ravel()
        of_groups = model.population.metric_directions() if len(population_score) else None
        if of_groups is not None:
            score += of_groups @ population_score
        amounts = np.minimum(np.maximum(score * self.variance, -self.longest), self.longest)
        return (amounts @ of_items).reshape(item_score.shape), 0.0 if of_groups is None else amounts @ of_groups
