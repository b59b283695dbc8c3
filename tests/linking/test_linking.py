from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import gmean
from typer.testing import CliRunner

from naep_pipeline import InputError
from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.cli import app
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking import METHODS, Anchors, link_constants, link_forms, read_forms
from naep_pipeline.linking.anchors import DENSITY, LIKELIHOOD, THETA
from naep_pipeline.simulation import SimulationOptions, make_items

REFERENCE = Path(__file__).parents[1] / "reference"
QUICK = CalibrationOptions(standard_errors=False)


def pool(count, seed=0, polytomous="GPCM"):
    table = make_items(SimulationOptions(items=count, scales=1), np.random.default_rng(seed))
    return ItemParameters.from_frame(table.replace({"model": {"GPCM": polytomous}}))


def seen_from(items, mean, sd):
    """The items on the metric of a population with this mean and SD."""
    return items.transform(1 / sd, -mean / sd)


def noisy(items, rng, of_a, of_b):
    return replace(items, a=items.a * rng.lognormal(0, of_a, len(items)), b=rng.normal(items.b, of_b))


def lines(linked):
    return linked.constants.set_index("from")[["slope", "intercept"]]


@pytest.mark.parametrize("method", METHODS)
def test_the_command_matches_equateirt_direct_and_chained(shared, tmp_path, method):
    expected = pd.read_csv(shared / "reference/linking-equateirt.csv")
    for base, rows in expected[expected["method"].str.lower() == method].groupby("to"):
        words = [shared / "reference/linking-forms.csv", "--base", base, "--method", method, "--D", 1]
        assert CliRunner().invoke(app, ["link", *map(str, words), "--out", str(tmp_path / "a.csv")]).exit_code == 0
        found = pd.read_csv(tmp_path / "a.csv").set_index("from").loc[rows["from"]]
        np.testing.assert_allclose(found[["slope", "intercept"]], rows[["slope", "intercept"]], atol=1e-6)


@pytest.mark.parametrize(
    ("program", "method", "tolerance"),
    # sirt weighs items and abilities differently, so it agrees only to well within the standard errors of 0.03.
    [("lm", "mean-gmean", 1e-9), ("sirt", "mean-gmean", 0.015), ("sirt", "haebara", 0.015)],
)
def test_simultaneous_linking_agrees_with_r(program, method, tolerance):
    expected = pd.read_csv(REFERENCE / "sirt_linking.csv").set_index(["program", "method", "form"]).sort_index()
    forms, _ = read_forms(REFERENCE / "sirt_linking_forms.csv", D=1)
    found = lines(link_forms(forms, "A", method, route="simultaneous"))
    np.testing.assert_allclose(found, expected.loc[program, method].loc[found.index, found.columns], atol=tolerance)


@given(
    st.sampled_from(METHODS),
    st.sampled_from(["chain", "simultaneous"]),
    st.sampled_from(["GPCM", "GRM"]),
    st.floats(-1.5, 1.5),
    st.floats(0.5, 2),
)
def test_exact_parameters_give_the_true_constants(method, route, polytomous, mean, sd):
    items = pool(24, polytomous=polytomous)
    forms = {"A": items[:10], "B": seen_from(items[5:19], 0.3, 1.2), "C": seen_from(items[14:], mean, sd)}
    linked = link_forms(forms, "A", method, route=route)
    np.testing.assert_allclose(lines(linked), [[1.2, 0.3], [sd, mean]], atol=1e-6)
    np.testing.assert_allclose(linked.items.query("form == 'C'")["b"], items.b[14:], atol=1e-5)


@pytest.mark.parametrize("method", ["haebara", "stocking-lord"])
def test_curve_methods_minimise_their_criteria_with_polytomous_items(method):
    target = pool(15)
    source = noisy(seen_from(target, 0.5, 1.3), np.random.default_rng(1), 0.25, 0.25)
    theta, weights = np.polynomial.hermite_e.hermegauss(120)

    def loss(line):
        moved = source.transform(*line)
        if method == "haebara":
            return ((moved.probabilities(theta) - target.probabilities(theta)) ** 2 @ weights).sum()
        return (moved.expected_scores(theta) - target.expected_scores(theta)).sum(axis=0) ** 2 @ weights

    best = minimize(loss, [1, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}).x
    assert link_constants(source, target, method) == pytest.approx(best, abs=1e-4)


def test_parameters_with_different_scaling_constants_link():
    items = pool(12)
    logistic = replace(items, a=items.a * 1.7, D=np.ones(12))
    for method in METHODS:
        assert link_constants(logistic, items, method) == pytest.approx((1, 0), abs=1e-7)


@pytest.mark.parametrize(("name", "noise"), [("slope", (0.1, 0)), ("intercept", (0, 0.1))])
def test_standard_errors_of_a_chain_match_theory(name, noise):
    """Two links of 12 anchors, with independent noise of 0.1 in log a or in b on both sides of each."""
    items, rng = pool(40), np.random.default_rng(2)
    items = replace(items, models=np.full(40, "3PL", object), steps=np.zeros((40, 1)))
    parts = {"A": items[:16], "B": items[4:34], "C": items[22:]}
    draws = ({form: noisy(own, rng, *noise) for form, own in parts.items()} for _ in range(25))
    errors = [link_forms(forms, "A", "mean-gmean").constants[f"se_{name}"][1] for forms in draws]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(0.1 * np.sqrt(4 / 12), rel=0.1)


def test_items_that_drift_together_need_their_unit():
    items = pool(20)
    passage = np.arange(20) // 5
    forms = {"A": items, "B": replace(items, b=items.b + np.array([0.2, -0.1, 0.1, -0.2])[passage])}
    units = dict(zip(items.names, map(str, passage), strict=True))
    by_item, by_unit = (
        link_forms(forms, "A", "mean-mean", units=own).constants["se_intercept"][0] for own in ({}, units)
    )
    assert by_unit > 2 * by_item


def test_a_drifting_anchor_is_named_and_can_be_dropped():
    items = pool(14)
    forms = {"A": items, "B": replace(items, b=items.b + 0.8 * (items.names == "M005"))}
    linked = link_forms(forms, "A")
    assert linked.drift.query("drifting")["item"].tolist() == ["M005"]
    assert "drifting anchors (M005)" in linked.constants["flag"][0]
    np.testing.assert_allclose(lines(link_forms(forms, "A", drop=["M005"])), [[1, 0]], atol=1e-7)


def test_few_and_weak_anchors_are_reported_and_one_anchor_has_no_error():
    items = replace(pool(5), a=np.full(5, 0.3))
    row = link_forms({"A": items[:3], "B": items[2:], "C": items}, "A").constants.set_index("from")
    assert "few anchors (1)" in row["flag"]["B"]
    assert "weak anchors" in row["flag"]["B"]
    assert row["se_slope"].isna().to_dict() == {"B": True, "C": False}


def test_each_scale_is_linked_by_itself():
    items = replace(pool(20), scales=np.repeat(["x", "y"], 10).astype(object))
    moved = ItemParameters.concatenate([seen_from(items[:10], 0.5, 1.1), seen_from(items[10:], -0.2, 0.9)])
    found = link_forms({"A": items, "B": moved}, "A").constants.set_index("scale")[["slope", "intercept"]]
    np.testing.assert_allclose(found.loc[["x", "y"]], [[1.1, 0.5], [0.9, -0.2]], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forms": lambda p: {"A": p[:5], "B": p[3:8], "C": p[8:]}}, "Form C has no path to the base A"),
        ({"route": "direct"}, "Form C has no direct link"),
        ({"forms": lambda p: {"A": p[:4], "B": p[3:]}, "method": "mean-sigma"}, "two anchors of different difficulty"),
        ({"forms": lambda p: {"A": p.transform(50, 250), "B": p}}, "not on a reporting scale"),
        ({"base": "a"}, "Did you mean 'A'"),
        ({"method": "stocking_lord"}, "Did you mean 'stocking-lord'"),
        ({"drop": ["M99"]}, "no form has it"),
        ({"units": {"passage 1": "M001"}}, "The units name no item"),
    ],
)
def test_faults_are_named(change, message):
    words = {"forms": lambda p: {"A": p[:5], "B": p[3:9], "C": p[7:]}, "base": "A"} | change
    with pytest.raises(InputError, match=message):
        link_forms(**words | {"forms": words["forms"](pool(12))})


def test_the_command_does_not_overwrite_its_input(tmp_path):
    (path := tmp_path / "forms.csv").write_text(text := (REFERENCE / "sirt_linking_forms.csv").read_text())
    assert "overwrite" in str(CliRunner().invoke(app, ["link", str(path), "--base", "A", "--out", str(path)]).exception)
    assert path.read_text() == text


@pytest.fixture(scope="module")
def five_groups():
    """Groups of 300 to 20,000 students in a chain, with ten mixed items a link."""
    items, rng, groups = pool(60, seed=3), np.random.default_rng(3), {}
    for g, (size, mean) in enumerate([(20_000, 0), (300, 0.3), (5_000, 0.6), (1_000, 0.2), (10_000, -0.3)]):
        own, theta = items[10 * g : 10 * g + 20], rng.normal(mean, 1, size)
        groups[f"G{g}"] = pd.DataFrame(own.simulate(theta, rng), columns=own.names), theta.mean()
    return items, items.to_frame()[["item", "model"]].assign(options=4), groups


def test_five_chained_groups_calibrated_together_from_anchors_in_the_first(five_groups):
    items, table, groups = five_groups
    responses = pd.concat({name: scores for name, (scores, _) in groups.items()})
    found = calibrate(responses, table, QUICK, populations=responses.index.get_level_values(0), fixed=items[:10])
    # The links through the 300 students leave an error of about 0.06.
    np.testing.assert_allclose(found.populations["mean"], [mean for _, mean in groups.values()], atol=0.12)


@pytest.mark.parametrize("method", METHODS)
def test_five_chained_groups_calibrated_apart_are_recovered_or_the_weak_link_is_named(five_groups, method):
    _, table, groups = five_groups
    forms = {
        name: calibrate(scores, table[table["item"].isin(scores.columns)], QUICK).parameters
        for name, (scores, _) in groups.items()
    }
    found = link_forms(forms, "G0", method).constants
    error = found["intercept"] - [groups[name][1] - groups["G0"][1] for name in found["from"]]
    assert (error.abs() < 3 * found["se_intercept"]).all()
    assert ((error.abs() < 0.15) | found["flag"].str.contains("imprecise link")).all()


def plain_constants(source, target, method):
    """Each method's definition for 3PL items with D = 1, in plain NumPy. The frames are indexed by item."""
    source, target = source.align(target, join="inner", axis=0)
    slope = {
        "mean-sigma": target["b"].std() / source["b"].std(),
        "mean-mean": source["a"].mean() / target["a"].mean(),
    }.get(method, gmean(source["a"]) / gmean(target["a"]))
    line = slope, target["b"].mean() - slope * source["b"].mean()
    if method.startswith("mean"):
        return line
    theta, weights = np.polynomial.hermite_e.hermegauss(120)

    def curves(items, slope, intercept):
        a, b, c = items[["a", "b", "c"]].to_numpy().T[:, :, None]
        return c + (1 - c) / (1 + np.exp(-a / slope * (theta - slope * b - intercept)))

    def loss(line):
        gaps = curves(source, *line) - curves(target, 1, 0)
        return ((gaps**2).sum(axis=0) if method == "haebara" else gaps.sum(axis=0) ** 2) @ weights

    return minimize(loss, line, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-15}).x


@pytest.mark.parametrize("method", METHODS)
def test_the_command_matches_plain_formulas_direct_and_chained(tmp_path, method):
    rng, forms = np.random.default_rng(4), {}
    a, b = rng.lognormal(0, 0.25, 40), rng.normal(size=40)
    for name, first, (sd, mean) in [("A", 0, (1, 0)), ("B", 10, (1.2, 0.5)), ("C", 20, (0.7, -0.3))]:
        columns = {"a": a * sd * rng.lognormal(0, 0.1, 40), "b": rng.normal((b - mean) / sd, 0.1)}
        table = pd.DataFrame(columns | {"c": rng.uniform(0.1, 0.3, 40)}, [f"I{j}" for j in range(40)])
        forms[name] = table[first : first + 20].sample(frac=1, random_state=first)
    pd.concat(forms, names=["form", "item"]).to_csv(tmp_path / "forms.csv")
    words = [tmp_path / "forms.csv", "--base", "A", "--method", method, "--D", 1, "--out", tmp_path / "out.csv"]
    assert CliRunner().invoke(app, ["link", *map(str, words)]).exit_code == 0

    (b_slope, b_intercept), (c_slope, c_intercept) = (
        plain_constants(forms[source], forms[target], method) for source, target in ("BA", "CB")
    )
    expected = [[b_slope, b_intercept], [b_slope * c_slope, b_slope * c_intercept + b_intercept]]
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["path"].tolist() == ["B > A", "C > B > A"]
    np.testing.assert_allclose(found[["slope", "intercept"]], expected, rtol=0, atol=1e-6)


def test_the_likelihood_criterion_divides_each_gap_by_its_probability():
    target, weights = pool(15), np.arange(15.0)
    source = noisy(seen_from(target, 0.5, 1.3), np.random.default_rng(1), 0.25, 0.25)

    def loss(line):
        moved, kept = source.transform(*line).probabilities(THETA), target.probabilities(THETA)
        return weights @ ((moved - kept) ** 2 / (kept + 1e-3)).sum(axis=1) @ DENSITY

    best = minimize(loss, [1, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-15}).x
    assert Anchors.between(source, target).constants(LIKELIHOOD, weights) == pytest.approx(best, abs=1e-6)


def test_the_jackknife_refits_without_each_anchor():
    target = pool(12)
    source = noisy(seen_from(target, 0.5, 1.3), np.random.default_rng(1), 0.15, 0.15)
    without = [link_constants(source[np.arange(12) != j], target) for j in range(12)]
    expected = np.sqrt(11 / 12 * ((np.array(without) - link_constants(source, target)) ** 2).sum(axis=0))
    found = link_forms({"A": target, "B": source}, "A").constants
    np.testing.assert_allclose(found.loc[0, ["se_slope", "se_intercept"]].astype(float), expected, atol=1e-6)


def test_single_anchors_in_a_ring_of_forms_are_not_taken_as_exact():
    items = replace(pool(3), models=np.full(3, "3PL", object), steps=np.zeros((3, 1)))
    forms = {"A": items[[0, 1]], "B": items[[0, 2]], "C": items[[1, 2]]}
    forms["B"] = replace(forms["B"], b=forms["B"].b + np.array([0, 0.6]))
    found = link_forms(forms, "A", "mean-mean", route="simultaneous").constants
    # The ring's misfit of 0.6 is shared equally. Leaving out each link moves a form by 0.4, 0.2 and 0.2.
    np.testing.assert_allclose(found["intercept"], [-0.2, 0.2])
    np.testing.assert_allclose(found["se_intercept"], np.sqrt(0.4**2 + 2 * 0.2**2))


def test_one_line_is_not_fitted_through_several_scales():
    items = replace(pool(20), scales=np.repeat(["x", "y"], 10).astype(object))
    with pytest.raises(InputError, match="the scales x, y, and each needs constants of its own"):
        link_constants(items, items)
    assert link_constants(seen_from(items[:10], 0.5, 1.1), items) == pytest.approx((1.1, 0.5))


def test_anchors_take_weights_by_name_and_only_a_known_method():
    target = pool(12)
    anchors = Anchors.between(noisy(target, np.random.default_rng(1), 0.2, 0.2), target)
    weights = pd.Series(np.arange(12.0), target.names)
    assert anchors.constants("Mean-Sigma", weights[::-1]) == anchors.constants("mean-sigma", weights.to_numpy())
    with pytest.raises(InputError, match="lacks item M001"):
        anchors.constants("haebara", weights.reset_index(drop=True))
    with pytest.raises(InputError, match="Did you mean 'stocking-lord'"):
        anchors.constants("stocking_lord")


def test_an_item_has_one_unit_in_all_forms(tmp_path):
    (path := tmp_path / "forms.csv").write_text("form,item,a,b,passage\nA,x,1,0,P\nA,y,1,1,\nB,x,1,0,P\nB,y,1,1,Q\n")
    assert read_forms(path, unit="passage")[1] == {"x": "P", "y": "Q"}
    path.write_text(path.read_text() + "C,x,1,0,Q\n")
    with pytest.raises(InputError, match="the forms differ in the passage of item x"):
        read_forms(path, unit="passage")
