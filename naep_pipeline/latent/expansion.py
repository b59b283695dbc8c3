"""Parameter expansion (Liu, Rubin and Wu, 1998): a step that shifts and stretches the metric under all items at once.

The data say nothing of the origin and the unit of θ. Only the reference group and the priors hold them, and plain EM is
slowest in those directions.
"""

from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.model import LatentModel, MetricStep, PopulationStep

_LONGEST_SHIFT, _LONGEST_STRETCH = 0.5, 0.3


def expansion_step(model: LatentModel[Any], item_scores: list[Floats], population: PopulationStep) -> Floats | float:
    """The change of all free parameters. It is 0 in the directions that items hold, and not a reference group.

    item_scores: of each subtest that is estimated, by its coefficients.
    """
    if not isinstance(population, MetricStep) or not item_scores:
        return 0.0
    count = len(population.information) // 2
    score, information = population.score.copy(), population.information.copy()
    is_held, of_items, first, scores = information.diagonal() > 0, [], 0, iter(item_scores)
    for subtest in model.subtests:
        dimensions = np.arange(first, first := first + subtest.grid.n_dimensions)
        if subtest.is_estimated:
            own, directions = np.append(dimensions, count + dimensions), subtest.coefficients.metric_directions()
            item_score = population.share * next(scores)
            if population.share < 1:
                item_score += (1 - population.share) * subtest.parameter_map.priors.terms(subtest.coefficients).score
            score[own] += directions.reshape(len(own), -1) @ item_score.ravel()
            information[own, own] += np.repeat(subtest.parameter_map.priors.metric_information, len(dimensions))
            of_items.append((subtest.parameter_map, own, directions.reshape(len(own), -1)))
    amounts = np.zeros(2 * count)
    amounts[is_held] = np.linalg.solve(information[is_held][:, is_held], score[is_held])
    amounts /= max(
        1.0, np.abs(amounts[:count]).max() / _LONGEST_SHIFT, np.abs(amounts[count:]).max() / _LONGEST_STRETCH
    )
    changes = [parameter_map.point(amounts[own] @ directions) for parameter_map, own, directions in of_items]
    return np.concatenate([*changes, amounts @ population.directions])
