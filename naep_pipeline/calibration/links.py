"""How firmly the items tie each population to the others, and to any fixed items."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans
from naep_pipeline.calibration.result import Calibration
from naep_pipeline.latent.populations.groups import moments

FIXED = "the fixed items"
_WEAK = 0.1  # an error of a mean in SDs, or of a log SD
_COLUMNS = ["scale", "population", "linked_to", "shift_error", "stretch_error", "weak", "items"]


def population_links(calibration: Calibration, took: Booleans) -> pd.DataFrame:
    """The chain of firmest links from the fixed items, or else from the largest population, to each population.

    took: (n_items, n_populations), in the calibration's order.
    The errors are those that the items give a link: of the shift in the population's SDs, and of the log stretch.
    `items` lists what the two sides share.
    """
    if calibration.metric_covariance is None or (took.shape[1] == 1 and not calibration.is_fixed.any()):
        return pd.DataFrame(columns=_COLUMNS)
    from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree  # slow to load

    count, rows = took.shape[1], []
    covariance = calibration.metric_covariance.reshape([len(calibration.fits), count, 2] * 2)
    for k, (scale, fit) in enumerate(calibration.fits.items()):
        on_scale = calibration.parameters.scales == scale
        # The fixed items stand last, as one more population, which has no error.
        has_item = np.column_stack([took, calibration.is_fixed])[on_scale]
        names, labels = calibration.parameters.names[on_scale], [*fit.populations, FIXED]
        (mean, sd), own = moments(fit.grid, fit.density), np.pad(covariance[k, :, :, k], [(0, 1), (0, 0)] * 2)
        total = own[:, 0, :, 0] + own[:, 1, :, 1]
        of_differences = total.diagonal() + total.diagonal()[:, None] - 2 * total
        is_tied = has_item.T.astype(float) @ has_item > 0
        tree = minimum_spanning_tree(np.where(is_tied, 1 + of_differences, 0))  # an edge of 0 would count as none
        root = count if has_item[:, -1].any() else int(fit.share.argmax())
        order, parent = breadth_first_order(tree, root, directed=False)
        for g, other in zip(order[1:], parent[order[1:]], strict=True):
            # The other's error is no part of this link, and its stretch moves this population's mean too.
            distance = mean[g] - mean[other] if other < count else 0.0
            contrasts = np.array([[1, 0, -1, -distance], [0, 1, 0, -1]]) / [[sd[g]], [1]]
            errors = np.sqrt(
                np.abs(contrasts @ own[[g, other]][:, :, [g, other]].reshape(4, 4) @ contrasts.T).diagonal()
            )
            shared = list(names[has_item[:, g] & has_item[:, other]])
            rows.append((scale, labels[g], labels[other], *errors, errors.max() > _WEAK, shared))
    return pd.DataFrame(rows, columns=_COLUMNS)
