"""The stages, called one at a time, cannot be given rows or variables that would make their numbers wrong."""

import inspect
import pickle
import pkgutil
import re
import subprocess
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import naep_pipeline
from naep_pipeline import InputError
from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.options import Options
from naep_pipeline.calibration import calibrate
from naep_pipeline.comparison import compare, independent_test, tabulate
from naep_pipeline.conditioning import build_conditioning_set
from naep_pipeline.data import Columns, DesignOptions, build_assessment
from naep_pipeline.estimation import ReportOptions, estimate, regress
from naep_pipeline.imputation import (
    PlausibleValueOptions,
    ScaleOptions,
    draw_plausible_values,
    impute,
    to_reporting_scale,
)
from naep_pipeline.latent_regression import PopulationModelOptions, fit_latent_regression
from naep_pipeline.scoring import score

ROOT = Path(__file__).parents[1]
DESIGN = DesignOptions(method="jk2", weight="WEIGHT", stratum="STRATUM", unit="UNIT", school="SCHOOL")
FEW = PlausibleValueOptions(count=3)


def read_sample(**keys):
    students, items = (pd.read_csv(ROOT / f"data_samples/sample/{name}.csv") for name in ("students", "items"))
    columns = Columns(["SEX", "GROUP", "REGION"])
    students["REGION"] = students["STATE"]
    return build_assessment(students, items.query("scale == 'number'"), id="ID", design=DESIGN, columns=columns, **keys)


@pytest.fixture(scope="module")
def stages():
    data = read_sample()
    weights = pd.Series(data.sample.weight, data.students.index)
    calibration = calibrate(data.responses, data.items, weights=weights)

    def fit(key_terms=("SEX",), options=None, background=data.students, **keys):
        conditioning = build_conditioning_set(background, weights=weights, key_terms=key_terms)
        return fit_latent_regression(data.responses, calibration.parameters, conditioning, options, **keys)

    return SimpleNamespace(data=data, weights=weights, calibration=calibration, fit=fit)


def shuffled(rows):
    return rows.sample(frac=1, random_state=0)


def values_of(fit):
    theta = dict(zip(fit.scales, draw_plausible_values(fit, FEW), strict=True))
    return to_reporting_scale(theta, {"number": ScaleOptions(weight=1, mean=250, sd=50, limits=(0, 500))}).values


@given(st.permutations(range(6)), st.permutations(range(6)))
def test_any_order_of_the_same_labels_is_aligned(labels, students):
    assert aligned(pd.Series(labels, labels), pd.Index(students), "x").tolist() == list(students)


@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 1, 2, 3], [1, 2], [2, 1, 1], ["1", "2", "3"]])
def test_other_labels_are_refused(labels):
    with pytest.raises(InputError, match="The index of weights"):
        aligned(pd.Series(1.0, labels), pd.Index([1, 2, 3]), "weights")


def test_calibration_matches_series_by_index(stages):
    data, sex = stages.data, stages.data.students["SEX"]
    fits = [
        calibrate(data.responses, data.items, weights=order(stages.weights), populations=order(sex))
        for order in (pd.Series.copy, shuffled)
    ]
    pd.testing.assert_frame_equal(*(fit.populations for fit in fits))


def test_the_regression_matches_frames_and_series_by_index(stages):
    schools = pd.Series(stages.data.sample.school, stages.weights.index)
    first, second = (
        stages.fit(background=order(stages.data.students), weights=order(stages.weights), schools=order(schools))
        for order in (lambda rows: rows, shuffled)
    )
    assert abs(first.coefficients.iloc[1, 0]) > 0.05
    np.testing.assert_allclose(second.posterior.mean, first.posterior.mean, atol=1e-4)


def test_tables_and_scales_match_frames_by_index(stages):
    frame = pd.DataFrame(values_of(stages.fit())["number"], stages.weights.index)
    scale, report = {"number": ScaleOptions(mean=0, sd=1)}, ReportOptions(by=["SEX"])
    tables = [
        estimate(to_reporting_scale({"number": rows}, scale, stages.weights).values, stages.data, DESIGN, report).table
        for rows in (frame, shuffled(frame))
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-9)
    with pytest.raises(InputError, match="cannot be matched"):
        to_reporting_scale({"number": frame.to_numpy()}, scale, stages.weights)


def test_tests_and_item_errors_match_by_label(stages):
    means = pd.Series({"Boy": 250.0, "Girl": 260.0})
    assert independent_test(means, 1, 30, means[::-1] - 2, 1, 30)["difference"].to_dict() == {"Boy": 2, "Girl": 2}
    responses, items, covariance = (
        stages.data.responses[:50],
        stages.calibration.parameters,
        stages.calibration.covariance,
    )
    errors = (score(responses, items, covariance=own)["se"] for own in (covariance, shuffled(covariance)))
    np.testing.assert_allclose(*errors)


@pytest.mark.parametrize(
    ("report", "term"),
    [
        ({"by": ["sex", "GROUP"]}, "GROUP"),
        ({"cross": [["SEX", "REGION"]]}, "REGION × SEX"),
        ({"regressions": [{"predictors": ["GROUP"]}]}, "GROUP"),
    ],
)
def test_a_table_on_what_the_model_did_not_hold_is_refused(stages, report, term):
    values, report = values_of(stages.fit(["SEX", "REGION"])), ReportOptions(**report)
    for own in (values, {"composite": values["composite"][:, :2] / 2}, pickle.loads(pickle.dumps(values))):
        for function in (tabulate, estimate, regress):
            with pytest.raises(InputError, match=f"^{term} did not enter.*key_terms"):
                function(own, stages.data, DESIGN, report)
    assert len(estimate({"bare": np.asarray(values["number"])}, stages.data, DESIGN, report).table)


def test_summaries_of_drawn_values_are_plain(stages):
    values = values_of(stages.fit())["number"]
    assert [type(own) for own in (values.mean(), values.mean(axis=1), values > 0)] == [
        np.float64,
        np.ndarray,
        np.ndarray,
    ]


def test_jurisdictions_must_have_been_modelled(stages):
    states, report = read_sample(jurisdiction="STATE"), ReportOptions()
    with pytest.raises(InputError, match="one model of all jurisdictions"):
        estimate(values_of(stages.fit()), states, DESIGN, report)
    for values in (values_of(stages.fit(["REGION"])), impute(states, stages.calibration.parameters, draws=FEW).theta):
        assert estimate(values, states, DESIGN, report).table["jurisdiction"].nunique() == 4


def test_covariance_by_is_followed(stages):
    named = stages.fit(options=PopulationModelOptions(covariance_by="group")).prior.covariance
    assert len(named) == 4
    np.testing.assert_allclose(named, stages.fit(groups=stages.data.students["GROUP"]).prior.covariance)
    with pytest.raises(InputError, match="covariance_by"):
        stages.fit(options=PopulationModelOptions(covariance_by="HEIGHT"))


@pytest.mark.parametrize("posterior", ["ep", "laplace", "gauss-hermite"])
@pytest.mark.parametrize("draws", ["posterior", "normal"])
def test_drawing_leaves_the_fit_as_it_was(stages, posterior, draws):
    fit, options = (
        stages.fit(options=PopulationModelOptions(posterior=posterior)),
        FEW.model_copy(update={"draws": draws}),
    )
    before = pickle.dumps(fit.em.model.posterior.pieces)
    first = draw_plausible_values(fit, options)
    assert pickle.dumps(fit.em.model.posterior.pieces) == before
    np.testing.assert_array_equal(draw_plausible_values(fit, options), first)


def test_a_regression_refuses_a_start_from_another_model(stages):
    with pytest.raises(InputError, match="`start` is of a model with 2 predictors, and this one has 4"):
        stages.fit(["GROUP"], start=stages.fit().parameters)


def test_a_calibration_is_the_same_from_the_start_of_another_model(stages):
    data = stages.data
    others = data.items.replace({"model": {"3PL": "2PL"}}), data.items[:10]
    for items in others:
        start = calibrate(data.responses, items)
        found = calibrate(data.responses, data.items, weights=stages.weights, start=start)
        pd.testing.assert_frame_equal(found.table, stages.calibration.table)


def test_importing_the_package_reaches_every_documented_submodule():
    manual = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    documented = set(re.findall(r"naep_pipeline\.(\w+)", manual))
    assert documented <= set(dir(naep_pipeline))
    script = (
        "import naep_pipeline as n; [getattr(n, name) for name in dir(n)]; n.simulation.studies.priors.plan_sample_size"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_results_print_a_line_and_display_a_table(stages):
    run = naep_pipeline.run(ROOT / "specs/trend.toml")
    estimates = estimate(run.plausible_values.values, run.assessment, run.spec.design, run.spec.report)
    results = [run.assessment, run.calibration, run.calibration.parameters, run.imputation, run.plausible_values]
    results += [run.link, estimates, compare(estimates, run.spec.report), stages.fit()]
    results += [build_conditioning_set(stages.data.students, key_terms=["SEX"])]
    for result in results:
        assert re.fullmatch(rf"<{type(result).__name__}: .{{5,120}}>", repr(result))
        assert "<table" in result._repr_html_()
    assert repr(run.assessment) == "<Assessment: 2,000 students, 48 items, 6 background variables>"


def test_every_option_has_a_description():
    for module in pkgutil.walk_packages(naep_pipeline.__path__, "naep_pipeline."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    kinds = Options.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    ours = [kind for kind in kinds if kind.__module__.startswith("naep_pipeline.")]
    assert naep_pipeline.Spec in ours
    assert [(kind, name) for kind in ours for name, key in kind.model_fields.items() if not key.description] == []


def public_names():
    """What a package exports, and what the manual names beside that."""
    packages = [f"naep_pipeline.{name}" for name in (*naep_pipeline._SUBMODULES, "simulation.studies")]
    modules = [naep_pipeline, *map(import_module, packages)]
    found = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    found += [naep_pipeline.parallel.threads, naep_pipeline.review.set_standards, naep_pipeline.sensitivity.sensitivity]
    found.append(import_module("naep_pipeline.simulation.studies.priors").plan_sample_size)
    return [each for each in dict.fromkeys(filter(callable, found)) if each.__module__.startswith("naep_pipeline")]


@pytest.mark.parametrize("public", public_names(), ids=lambda public: public.__name__)
def test_a_public_docstring_describes_every_argument(public):
    if inspect.isclass(public) and issubclass(public, Options):  # its keys have descriptions
        assert public.__doc__
        return
    docstrings = [inspect.cleandoc(each.__doc__ or "") for each in getattr(public, "__mro__", [public])]
    sections = re.findall(r"^(?:Parameters|Attributes)\n-+\n(.*?)(?=\n\n|\Z)", "\n\n".join(docstrings), re.M | re.S)
    described = re.findall(r"\w+", " ".join(re.findall(r"^\S[^:\n]*", "\n".join(sections), re.M)))
    arguments = (
        [] if inspect.isclass(public) and issubclass(public, Exception | Enum) else inspect.signature(public).parameters
    )
    assert public.__doc__
    assert [name for name in arguments if name not in described] == []
