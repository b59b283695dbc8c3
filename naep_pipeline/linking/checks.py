"""Whether a link can be trusted: each anchor's drift, and anchors that are too few or too weak."""

import numpy as np
import pandas as pd

from naep_pipeline.linking.anchors import DENSITY, THETA, Anchors, Line

FEWEST_ANCHORS = 10
LEAST_SLOPE = 0.85  # of D times a, on average
LARGEST_ERROR = 0.1  # in SDs
DRIFT_SHIFT, DRIFT_Z, DRIFT_RMSD = 0.25, 3.0, 0.1
_MAD_TO_SD = 1.4826


def drift(anchors: Anchors, line: Line) -> pd.DataFrame:
    """Compare each anchor's two curves of expected score, once `line` has put both on the target's metric.

    With `g(θ)` the target's curve less the source's, `s(θ)` their mean steepness and E the N(0, 1) average:

    - `shift = E[g s] / E[s²]`: how much harder the item is in the source, in θ.
    - `rmsd = √E[g²]`, as a share of the maximum score.
    - `z`: the shift from the anchors' median, times `√E[s²]`, in robust SDs of that product.
    """
    source, target = anchors.source.transform(*line), anchors.target
    scores = np.arange(anchors.target_curves.shape[1])
    gap = scores @ anchors.target_curves - source.expected_scores(THETA)
    steepness = sum(scores @ side.probabilities_and_slopes(THETA)[1] for side in (source, target)) / 2
    mean_square_steepness = steepness**2 @ DENSITY
    shift = (gap * steepness) @ DENSITY / mean_square_steepness
    rmsd = np.sqrt(gap**2 @ DENSITY) / target.max_score

    relative_shift = shift - np.median(shift)
    # A flat curve's shift is poorly determined, so it counts for less.
    weighted_shift = relative_shift * np.sqrt(mean_square_steepness) / target.max_score
    robust_sd = max(_MAD_TO_SD * np.median(np.abs(weighted_shift)), 1e-4)
    z = weighted_shift / robust_sd
    outlying = (np.abs(relative_shift) > DRIFT_SHIFT) & (np.abs(z) > DRIFT_Z)
    table = {"item": target.names, "a": source.a * source.D / target.D, "b": source.b}
    table |= {"target_a": target.a, "target_b": target.b, "D": target.D}
    table |= {"shift": shift, "z": z, "rmsd": rmsd, "drifting": outlying | (rmsd > DRIFT_RMSD)}
    return pd.DataFrame(table)


def weaknesses(checked: pd.DataFrame, error: float) -> list[str]:
    """What is wrong with a link, from its rows of `drift` and its `error` at the source's mean, in SDs."""
    count, slope = checked["item"].nunique(), np.mean(checked["target_a"] * checked["D"])
    drifting = checked["item"][checked["drifting"]].unique()
    found = {
        f"few anchors ({count})": count < FEWEST_ANCHORS,
        f"weak anchors (Da averages {slope:.2f})": slope < LEAST_SLOPE,
        f"imprecise link (error {error:.2f} SD)": error > LARGEST_ERROR,
        f"drifting anchors ({', '.join(drifting)})": len(drifting) > 0,
    }
    return [text for text, holds in found.items() if holds]
