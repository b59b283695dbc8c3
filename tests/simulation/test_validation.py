from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from naep_pipeline._core.toml_options import read_options
from naep_pipeline.comparison import tabulate
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population
from naep_pipeline.simulation.population import joined
from naep_pipeline.simulation.studies import StudySpec, run_study
from naep_pipeline.simulation.studies.judging import Judge, Row, Truth
from naep_pipeline.simulation.studies.spec import conditions_of
from naep_pipeline.simulation.studies.targets import summarise

SHAPE = {"students": 1000, "schools": 50, "scales": 2, "items": 40, "blocks": 4, "questions": 3}


def test_the_validation_study_finds_honest_intervals():
    settings = {"assessment": SHAPE | {"reporting_variables": 2}}
    tables = run_study({"study": "validation", "replications": 20, "settings": settings}, jobs=1)
    means = tables["summary"].query("measure in ('mean', 'gap')")
    assert (means["bias"].abs() < 3.5 * means["bias_mcse"]).all()
    assert means["coverage"].between(88, 100).all()
    measures = set(tables["targets"].query("scale == 'subscale'")["measure"])
    assert {"bias of correlations", "coverage of levels", "SE over spread of P50"} <= measures


@pytest.mark.parametrize("name", ["state", "designs", "national"])
def test_the_shipped_specs_are_valid(name):
    path = Path(__file__).parents[2] / "specs" / "studies" / f"validation-{name}.toml"
    assert len(conditions_of(read_options(StudySpec, path), name, path.parent)) > 1


def test_luck_is_centred_and_follows_the_error_of_true_abilities():
    keys = {"jurisdictions": 2, "schools": 20, "items": 2, "blocks": 2, "questions": 0, "reporting_variables": 1}
    options = SimulationOptions(**SHAPE | keys, oversampling=5, selection=0.3, secondary_effect=0.5)
    rng = np.random.default_rng(0)
    truth = Truth.of(joined([make_population(options, rng, shift) for shift in (-0.3, 0.3)]), {"basic": 0})
    items, report = (
        make_items(options, rng),
        ReportOptions(by=["SAMPLE"], achievement_levels={"basic": 0}, compare=["mean"]),
    )
    rows = []
    for _ in range(40):
        sample = draw_sample(truth.population, items, options, rng)
        scores = sample.theta.assign(composite=sample.theta.mean(axis=1))
        values, judge = {name: scores[[name, name]].to_numpy() for name in scores}, Judge(truth, sample)
        tables = tabulate(
            {"composite": values["composite"]}, sample.to_assessment(), DesignOptions(method="jk2"), report
        )
        rows += [*judge.estimates(tables["estimates"]), *judge.gaps(tables["comparisons"])]
        rows += [*judge.correlations(values), *judge.secondary_gaps(values, ["HOMEWORK"])]
    results = pd.DataFrame(rows).eval("left = error - luck")
    assert set(results["group"]) >= {"All", "Oversampled", "State 01", "State 02"}
    assert set(results["measure"]) == {
        "mean",
        "sd",
        "p10",
        "p50",
        "p90",
        "level",
        "gap",
        "correlation",
        "secondary_gap",
    }
    cells = results.groupby(["scale", "variable", "group", "statistic", "measure"])
    assert (cells["luck"].mean().abs() < 4 * cells["luck"].sem()).all()
    assert (cells["left"].std() < 0.6 * cells["error"].std()).all()


def judged(measure, n, bias, se, *, normal=True, replications=2000):
    """Rows of a group whose errors have an SD of 1, nearly all of it luck."""
    rng = np.random.default_rng(n)
    luck = rng.standard_normal(replications)
    error = bias + luck + 0.01 * rng.standard_normal(replications)
    rows = pd.DataFrame([Row("composite", "V", str(n), measure, "", measure, n)] * replications)
    labels = {"scenario": "s", "condition": 1, "replication": np.arange(replications), "normal": normal}
    return rows.assign(error=error, luck=luck, se=se, covered=100.0 * (np.abs(error) < 1.96 * se), **labels)


def test_targets_give_the_known_figures_of_made_up_results():
    rows = [
        judged("mean", 1000, 0.02, 1),
        judged("mean", 500, -0.012, 1),
        judged("sd", 1000, 2, 1),
        judged("sd", 600, 2, 1),
        judged("gap", 700, 0, 1.25),
        judged("secondary_gap", 800, -20, np.nan),
        judged("p10", 900, 3, 1, normal=False),
    ]
    targets = summarise(pd.concat(rows, ignore_index=True), ["scenario"])["targets"].set_index("measure")
    means, ratio = targets.loc["bias of means"], targets.loc["SE over spread of gaps"]
    assert (means["value"], means["worst"]) == pytest.approx((0.004, 0.02), abs=0.001)
    assert means["worst_group"] == "V 1000: mean"
    assert ratio["value"] == pytest.approx(1.25, abs=3 * ratio["mcse"])
    assert ratio["mcse"] == pytest.approx(1.25 / np.sqrt(2 * 2000), rel=0.1)
    assert targets.loc["% kept of the gap by V", "value"] == pytest.approx(80, abs=0.01)
    verdicts = {
        "bias of means": True,
        "% bias of SDs, over 600 students": False,
        "% bias of SDs, 600 or fewer": True,
        "% kept of the gap by V": False,
        "coverage of means": True,
        "coverage of gaps": False,
        "SE over spread of gaps": False,
    }
    assert targets["met"][list(verdicts)].to_dict() == verdicts
    assert targets.loc["coverage of P10", "limits"] == "none"
    assert pd.isna(targets.loc["coverage of P10", "met"])
