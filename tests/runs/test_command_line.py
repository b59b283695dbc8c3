import json
import subprocess
import sys
import tomllib
from functools import reduce

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naep_pipeline import InputError, Spec, load_spec, run


def test_the_sample_runs_keeps_the_contract_and_finds_the_truth(command, sample_spec, tmp_path):
    status, printed = command("run", sample_spec, "--out", tmp_path)
    assert (status, "Mean score: composite" in printed) == (0, True)
    columns = {
        "estimates": "jurisdiction scale variable group statistic estimate se df ci_low ci_high n flag",
        "comparisons": "jurisdiction scale variable group versus statistic difference se df p p_adjusted family "
        "significant",
        "item_parameters": "item scale model a b c d1 D se_a se_b",
    }
    tables = {name: pd.read_csv(tmp_path / "tables" / f"{name}.csv") for name in columns}
    assert all(set(names.split()) <= set(tables[name]) for name, names in columns.items())
    assert list(pd.read_parquet(tmp_path / "students/plausible_values.parquet"))[:2] == ["id", "composite_pv1"]
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert {"spec", "inputs", "versions", "seed", "exclusions", "convergence", "seconds"} <= set(manifest)

    truth = pd.read_csv(sample_spec.parents[1] / "data_samples/sample/truth/estimates.csv")
    both = tables["estimates"].merge(truth).dropna(subset=["ci_low"])
    assert both["truth"].between(both["ci_low"], both["ci_high"]).mean() > 0.88  # one sample's cells go together


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('weight = "WEIGHT"', 'wieght = "WEIGHT"', "[design] wieght is not a known key. Did you mean 'weight'?"),
        ('"jk2"', '"jackknife"', "[design] method is 'jackknife': it should be 'jk2'"),
        ("seed = 3", "seed = ", "is not valid TOML"),
        ("students.csv", "absent.csv", "absent.csv"),
        ("number = {", "numbr = {", "Did you mean 'number'?"),
        ("weight = 0.5, mean", "weight = 0.5, slope = 2, mean", "[scales] number: give one of"),
        ('"SEX"', '"SEXX"', "Did you mean 'SEX'?"),
        ('"STATE"', '"SCHOOL"\nkeep = { STATE = ["State 01"] }', "too small to model"),
    ],
)
def test_a_fault_in_the_spec_is_named_with_status_2(command, project, old, new, message):
    spec = project / "data/spec.toml"
    spec.write_text(spec.read_text().replace(old, new))
    status, printed = command("run", spec, "--out", project / "new")
    assert (status, message in printed) == (2, True), printed
    assert not (project / "new").exists()


def test_check_lists_every_problem_at_once(command, project):
    spec = project / "data/spec.toml"
    assert command("check", spec) == (0, "No problems: 700 students (0 left out) and 24 items.\n")
    text = spec.read_text().replace('"SEX"', '"SEXX"').replace("number = {", "numbr = {").replace('"UNIT"', '"PSU"')
    spec.write_text(text.replace("[report]", "[report]\ncolour = 1"))
    status, printed = command("check", spec)
    assert status == 2
    assert all(word in printed for word in ("SEXX", "numbr", "PSU", "colour")), printed


def test_init_drafts_a_spec_that_passes_check(command, project):
    assert command("init", project / "data/students.csv", "--out", project / "draft.toml")[0] == 0
    assert command("check", project / "draft.toml")[0] == 0
    assert command("init", project / "data/students.csv", "--out", project / "draft.toml")[0] == 2


def test_verify_reports_through_its_status(command, project):
    assert command("verify", project / "out")[0] == 0
    (project / "out/report.html").unlink()
    assert command("verify", project / "out") == (1, "report.html is missing.\n")


def test_help_imports_nothing_heavy():
    script = "import sys, naep_pipeline.cli; print({'numpy', 'pandas', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@given(st.data())
def test_any_value_at_any_key_gives_a_spec_or_our_own_error(sample_spec, data):
    whole = load_spec(sample_spec).model_dump(mode="json")
    keys = [(name,) for name in [*whole, "years"]]
    keys += [(name, key) for name, table in whole.items() if isinstance(table, dict) for key in table]
    for *tables, key in data.draw(st.lists(st.sampled_from(keys), min_size=10, max_size=10)):
        spec = tomllib.loads(sample_spec.read_text())
        reduce(lambda part, name: part.setdefault(name, {}), tables, spec)[key] = data.draw(VALUES)
        try:
            outcome = load_spec(spec)
        except InputError as error:
            outcome = str(error)
        assert isinstance(outcome, Spec) or outcome.startswith("In ")


def test_one_plausible_value_is_drawn_but_gives_no_standard_error(finished):
    spec = load_spec(finished / "data/spec.toml").model_dump(mode="json") | {"plausible_values": {"count": 1}}
    means = run(spec).estimates.query("statistic == 'mean' and not suppressed")
    assert means["estimate"].notna().all()
    assert means["se"].isna().all()
    assert means["flag"].str.contains("two or more plausible values").all()
