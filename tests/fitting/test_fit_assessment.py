from dataclasses import replace

import numpy as np
import pytest

import naep_pipeline
from naep_pipeline import InputError
from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.calibration.concurrent import calibrate_concurrently
from naep_pipeline.fitting import FitOptions, WarmStart, fit_assessment

OPTIONS = FitOptions(key_terms=["SEX"])


@pytest.fixture(scope="module")
def fit(state):
    return fit_assessment(state.assessment, OPTIONS)


def test_it_gives_the_values_of_a_run(sample_spec):
    run = naep_pipeline.run(sample_spec)
    fit = fit_assessment(run.assessment, run.spec.fit_options(run.assessment))
    for scale, values in run.plausible_values.values.items():
        np.testing.assert_array_equal(fit.plausible_values.values[scale], values)


def test_two_sources_of_the_metric_are_refused(state, fit):
    with pytest.raises(InputError, match="fixed and calibration would each set the items' metric"):
        fit_assessment(state.assessment, fixed=state.items, calibration=fit.calibration)


def test_a_link_refuses_fixed_items_and_a_new_scale(state, fit):
    options = FitOptions(calibration=CalibrationOptions(fixed=state.items.to_frame()))
    with pytest.raises(InputError, match="Fixed items would set this year's metric"):
        fit_assessment(state.assessment, options, earlier=fit)
    renamed = replace(state.assessment, items=state.assessment.items.replace("number", "numeracy"))
    with pytest.raises(InputError, match="Scale numeracy is not in the earlier year"):
        fit_assessment(renamed, earlier=fit)


def test_supplied_values_take_no_items(state, fit):
    supplied = replace(state.assessment, supplied_values=fit.imputation.theta)
    with pytest.raises(InputError, match=r"no item is fitted\. Leave out `fixed`"):
        fit_assessment(supplied, fixed=state.items)


def test_a_refit_without_an_item_keeps_its_parameters_and_the_metric(state, fit):
    start, data = WarmStart.of(state.assessment, fit.calibration, OPTIONS), state.assessment
    fewer = replace(data, responses=data.responses.assign(M001=np.float32("nan")))
    whole, part = (fit_assessment(each, OPTIONS, start=start) for each in (data, fewer))
    assert part.calibration.parameters.b[0] == start.calibration.parameters.b[0]
    moved = part.plausible_values.values["number"] - whole.plausible_values.values["number"]
    assert 0 < abs(moved.mean()) < 0.01
    assert moved.std() < 0.15  # new random numbers would move them by about 0.6


def test_an_item_with_entries_for_two_years_is_fitted_as_two_items(state):
    first, second = state.assessment.select(np.arange(800)), state.assessment.select(np.arange(800, 1500))
    anchors, options = list(first.responses.columns.drop("M002")), CalibrationOptions(tolerance=1e-7)
    earlier, later = calibrate_concurrently(first, second, anchors, options)

    data, is_first = state.assessment, np.arange(1500) < 800
    responses = data.responses.assign(old=data.responses["M002"].where(is_first))
    responses["M002"] = responses["M002"].mask(is_first)
    items = data.items.iloc[[*range(60), 1]].assign(item=responses.columns)
    weights = np.concatenate([year.sample.weight / year.sample.weight.mean() for year in (first, second)])
    twin = calibrate(responses, items, options, weights=weights, populations=is_first).table.set_index("item")
    np.testing.assert_allclose(later.table[["a", "b", "se_b"]], twin[["a", "b", "se_b"]][:60], atol=1e-5)
    np.testing.assert_allclose(earlier.b, twin["b"].drop("M002").rename({"old": "M002"})[earlier.names], atol=1e-5)
