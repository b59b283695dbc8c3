import numpy as np
import pytest

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import ReportOptions, build_replicates, estimate
from tests.estimation.samples import JK2, draw, row, with_sample


def variance_of_total(replicates, x):
    return (x @ replicates.weights - x @ replicates.weight) ** 2 @ replicates.multiplier


@pytest.mark.parametrize("method", ["jk2", "jk2-full", "jk1", "brr", "fay"])
def test_built_designs_give_the_textbook_variance_of_a_total(method):
    values, assessment = draw(strata=16)
    x, sample = values["math"][:, 0], assessment.sample
    totals = np.bincount(sample.school, sample.weight * x)
    replicates = build_replicates(assessment, DesignOptions(method=method))
    assert variance_of_total(replicates, x) == pytest.approx(((totals[::2] - totals[1::2]) ** 2).sum())


def test_the_unit_with_the_higher_code_is_doubled_even_without_its_partner():
    _, assessment = draw()
    assessment = assessment.select(assessment.sample.school != 0)
    replicates, sample = build_replicates(assessment, JK2), assessment.sample
    own = replicates.weights[np.arange(len(assessment)), sample.stratum]
    np.testing.assert_array_equal(own, 2 * sample.unit * sample.weight)


def test_125_zones_with_both_halves():
    replicates = build_replicates(draw(strata=125, size=2)[1], DesignOptions(preset="timss"))
    assert replicates.multiplier.tolist() == [0.5] * 250


def test_mirror_images_do_not_double_the_degrees_of_freedom():
    values, assessment = draw(strata=30)
    designs = [DesignOptions(method=method, degrees_of_freedom="satterthwaite") for method in ("jk2", "jk2-full")]
    half, full = (estimate(values, assessment, design, ReportOptions()).table["df"][0] for design in designs)
    assert full == pytest.approx(half, rel=0.05)


@pytest.mark.parametrize("method", ["jk2", "jk1"])
@pytest.mark.parametrize("restart", [True, False])
def test_a_jurisdiction_has_the_same_variance_alone_and_among_others(method, restart):
    values, assessment = draw(strata=70, size=2, jurisdictions=4)
    school = assessment.sample.school
    assessment = with_sample(assessment, unit=school, stratum=school // 2 % (70 if restart else 280))
    own, design = np.asarray(assessment.jurisdiction == "C"), DesignOptions(method=method)
    together, alone = build_replicates(assessment, design), build_replicates(assessment.select(own), design)
    assert together.weights.shape[1] == alone.weights.shape[1]
    x = values["math"][:, 0]
    assert variance_of_total(together, x * own) == pytest.approx(variance_of_total(alone, x[own]))


def test_presets_fill_only_what_is_not_given():
    _, assessment = draw()
    design = build_replicates(assessment, DesignOptions(preset="naep", sampling_variance="all")).design
    assert (design.method, design.sampling_variance, design.degrees_of_freedom) == ("jk2", "all", "johnson-rust")
    table = estimate(*draw(), DesignOptions(preset="pisa"), ReportOptions()).table
    assert row(table, statistic="mean")["df"] == 16
    assert DesignOptions(**design.model_dump()) == design


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"unit": None, "school": None}, {}, "does not say how the sample was drawn"),
        ({"stratum": None}, {"method": "jk2"}, "needs replicate_weights, or stratum and unit"),
        ({"unit": np.arange(600) % 3}, {"method": "jk2"}, "has 3 units"),
        ({}, {"method": "bootstrap"}, "needs replicate_weights"),
        ({}, {"method": "brr", "fay_factor": 0.5}, "fay_factor applies only"),
        ({"stratum": np.zeros(600, int)}, {"method": "jk2"}, "gives 1 replicates"),
        ({"replicate_weights": np.ones((600, 4))}, {}, "no method"),
        ({"replicate_weights": np.ones((600, 4)), "weight": np.ones(600)}, {"method": "jk2"}, "equals the full weight"),
    ],
)
def test_an_unusable_design_is_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        build_replicates(with_sample(draw()[1], **columns), DesignOptions(**options))


@pytest.mark.parametrize(("made", "declared"), [("fay", "jk2"), ("fay", "brr"), ("jk2-full", "jk2"), ("jk2", "fay")])
def test_weights_of_another_method_are_refused_unless_a_multiplier_is_given(made, declared):
    _, assessment = draw()
    weights = build_replicates(assessment, DesignOptions(method=made)).weights
    assessment = with_sample(assessment, replicate_weights=weights)
    with pytest.raises(InputError, match="times their proper size"):
        build_replicates(assessment, DesignOptions(method=declared))
    assert build_replicates(assessment, DesignOptions(method=declared, multiplier=0.3)).multiplier[0] == 0.3


def test_a_given_multiplier_is_the_only_one_where_jurisdictions_share_replicates():
    values, assessment = draw(strata=50, size=3, jurisdictions=3)
    scores = values["math"][:, 0] * (assessment.jurisdiction == "A")
    variances = []
    for multiplier in (None, 0.5):  # the same, with two units a stratum
        replicates = build_replicates(assessment, DesignOptions(method="jk1", multiplier=multiplier))
        assert replicates.weights.shape[1] == 100
        variances.append((scores @ replicates.weights - scores @ replicates.weight) ** 2 @ replicates.multiplier)
    by_school = np.bincount(assessment.sample.school, scores * assessment.sample.weight)
    np.testing.assert_allclose(variances, (np.diff(by_school.reshape(-1, 2)) ** 2).sum())
