"""Whether items went to students by their ability, as in a multistage or adaptive test.

A joint calibration allows for that, since it sees the responses that did the routing. M2 and S-X² do not: they expect
those who took an item to be like everybody else.
"""

import numpy as np

from naep_pipeline.diagnostics.fit import ScaleEvidence
from naep_pipeline.latent.populations.groups import moments

_LEAST_SHIFT = 0.1  # in SDs; leaving out those who did not reach an item makes less
_LEAST_Z = 5.0


def unrepresentative_takers(evidence: ScaleEvidence, *, within_populations: bool) -> str | None:
    """A reason that names the item whose takers differ most in mean θ from all students, if any clearly do.

    within_populations: compare takers with their own populations, and not with all of them together.
    """
    fit, at_nodes = evidence.fit, evidence.counts.sum(axis=2)  # (n_populations, n_items, n_nodes)
    pooled_mean, sd = moments(fit.grid, fit.share @ fit.density)
    means = fit.density @ fit.grid if within_populations else np.full(len(fit.share), pooled_mean)
    weight = at_nodes.sum(axis=(0, 2))
    shift = np.einsum("gjq,gq->j", at_nodes, fit.grid - means[:, None]) / np.maximum(weight, 1e-300) / sd

    squared_weights = np.einsum("ji,i->j", ~np.isnan(evidence.scores), evidence.sample.weight**2)
    n_effective = weight**2 / np.maximum(squared_weights, 1e-300)
    is_clear = (np.abs(shift) > _LEAST_SHIFT) & (np.abs(shift) * np.sqrt(n_effective) > _LEAST_Z)
    if not is_clear.any():
        return None
    j = np.abs(shift * is_clear).argmax()
    side = "above" if shift[j] > 0 else "below"
    return f"items were given by ability, as in routing ({evidence.items.names[j]}'s takers are {side} the average)"
