import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from naep_pipeline import InputError
from naep_pipeline.items import MODELS, ItemParameters
from naep_pipeline.items.coefficients import Coefficients

THETA = np.linspace(-4, 4, 9)


@st.composite
def rows(draw):
    model = MODELS[draw(st.sampled_from(list(MODELS)))]
    row = {"item": "x", "model": model.name, "a": draw(st.floats(0.2, 2.5)), "b": draw(st.floats(-3, 3))}
    row["c"] = draw(st.floats(0.01, 0.4)) if model.guessing else 0
    row["d"] = draw(st.floats(0.6, 0.99)) if model.ceiling else 1
    row["D"] = draw(st.sampled_from([1, 1.7]))
    if model.polytomous:
        steps = -np.cumsum(draw(st.lists(st.floats(0.1, 1), min_size=1, max_size=5)))
        row |= {f"d{v + 1}": step for v, step in enumerate(steps - steps.mean())}
    return row


def parse(*listed, **keywords):
    return ItemParameters.from_frame(pd.DataFrame(listed), **keywords)


def plain_curves(row, theta):
    steps = np.array([row[f"d{v}"] for v in range(1, 6) if f"d{v}" in row] or [0])
    z = row["D"] * row["a"] * (theta - row["b"] + steps[:, None])
    if row["model"] in ("PCM", "GPCM"):
        return softmax(np.vstack([0 * theta, z.cumsum(axis=0)]), axis=0)
    return -np.diff(row["c"] + (row["d"] - row["c"]) * expit(z), axis=0, prepend=1, append=0)


@given(rows())
def test_curves_slopes_and_information_match_the_formulas(row):
    item = parse(row)
    probability, slope = (part[0] for part in item.probabilities_and_slopes(THETA))
    np.testing.assert_allclose(probability, plain_curves(row, THETA), atol=1e-13)
    rise = (plain_curves(row, THETA + 1e-6) - plain_curves(row, THETA - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope, rise, atol=1e-8)
    np.testing.assert_allclose(item.information(THETA)[0], (slope**2 / probability).sum(axis=0))


@given(rows())
def test_gradients_match_differences(row):
    item = parse(row).coefficients
    item = Coefficients(np.insert(item.values, 1, 0.4, axis=1), item.max_score, item.adjacent, 2)  # a cross-loading
    nodes = np.array([THETA, np.cos(THETA)])
    gradient = item.curves(nodes, gradients=True).gradient[0]
    for u, nudge in enumerate(1e-6 * np.eye(len(gradient))):
        up, down = (item.with_values(item.values + move).curves(nodes).probability for move in (nudge, -nudge))
        np.testing.assert_allclose(gradient[u], (up - down)[0] / 2e-6, atol=1e-8)


@given(rows(), st.floats(0.5, 40), st.floats(-5, 250))
def test_export_and_change_of_metric_keep_the_probabilities(row, slope, intercept):
    item = parse(row)
    again = ItemParameters.from_frame(item.to_frame().map(lambda x: x if pd.isna(x) else str(x)))
    np.testing.assert_array_equal(again.probabilities(THETA), item.probabilities(THETA))
    moved = item.transform(slope, intercept).probabilities(slope * THETA + intercept)
    np.testing.assert_allclose(moved, item.probabilities(THETA), atol=1e-9)


def test_worked_gpcm_value():
    item = parse({"item": "x", "a": 0.55, "b": 1.46, "d1": 0.04, "d2": 0.41, "d3": -0.45})
    np.testing.assert_allclose(item.probabilities(0.7).ravel(), [0.500899, 0.255495, 0.184188, 0.059418], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": -1}, "slope must be positive"),
        ({"b": "hard"}, "Give a number"),
        ({"b": None}, "lacks a or b"),
        ({"model": "5PL"}, "Use one of Rasch"),
        ({"model": "2PL", "c": 0.2}, "make it 3PL"),
        ({"c": 0.9, "d": 0.8}, "0 ≤ c < d ≤ 1"),
        ({"d1": 0.5, "d2": 0.5}, "sum to 1, not 0"),
        ({"model": "GRM", "d1": -0.5, "d2": 0.5}, "steps do not fall"),
        ({"D": 1}, "D = 1.7 was asked for"),
    ],
)
def test_faulty_rows_are_named(change, message):
    with pytest.raises(InputError, match=f"item x .*{message}"):
        parse({"item": "x", "a": 1, "b": 0} | change, D=1.7)
