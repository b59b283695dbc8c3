"""Whether the responses on some subscales may have chosen a student's items on another, as in a multistage test."""

import numpy as np

from naep_pipeline.data.assessment import Assessment

_LEAST_SHIFT = 0.1  # in SDs; leaving out those who did not reach an item makes less
_LEAST_Z = 5.0


def routed_item(assessment: Assessment) -> str | None:
    """The item whose takers did most unlike their jurisdiction on the other subscales, if any clearly did.

    A subscale cannot then be fitted by itself. Routing on an item's own subscale also shows, if the others go with it.
    """
    scales, names = assessment.items["scale"].to_numpy(), assessment.items["item"].to_numpy()
    if len(set(scales)) == 1:
        return None
    responses, jurisdiction = assessment.responses[names], assessment.jurisdiction.codes
    residuals = (responses - responses.groupby(jurisdiction).transform("mean")).fillna(0).to_numpy()
    total, shift, taken = residuals.sum(axis=1), np.zeros(len(names)), responses.notna().to_numpy()
    for scale in dict.fromkeys(scales):
        elsewhere = total - residuals[:, scales == scale].sum(axis=1)
        shift[scales == scale] = elsewhere @ taken[:, scales == scale] / max(elsewhere.std(), 1e-9)
    n_takers = np.maximum(taken.sum(axis=0), 1)
    shift = np.abs(shift) / n_takers
    is_clear = (shift > _LEAST_SHIFT) & (shift * np.sqrt(n_takers) > _LEAST_Z)
    return names[(shift * is_clear).argmax()] if is_clear.any() else None
