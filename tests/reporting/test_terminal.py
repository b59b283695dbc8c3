"""What the commands print."""

import json
import re

import pytest

import naep_pipeline


@pytest.fixture
def spec_file(spec, tmp_path):
    """A spec file with two decimals, and a label that is spelt wrong."""
    tables = {
        "data": spec["data"],
        "design": spec["design"],
        "scales.theta": {"plausible_values": ["A1", "A2", "A3"]},
        "output": {"decimals": 2},
        "output.labels": {"theta": "Ability", "thetta": "Ability"},
    }
    lines = []
    for table, keys in tables.items():
        lines += [f"[{table}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    path = tmp_path / "spec.toml"
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def test_means_follow_the_scales_decimals_and_a_stray_label_is_named(command, spec_file, tmp_path):
    status, printed = command("run", spec_file, "--out", tmp_path / "out")
    assert status == 0, printed
    mean, se = naep_pipeline.load_run(tmp_path / "out").estimates.loc[0, ["estimate", "se"]]
    assert re.search(rf"All +All +All +{mean:.3f} +{se:.3f} ", printed)
    assert "[output] labels of thetta has no effect" in printed


def test_advice_is_printed_without_a_line_of_source(command, spec_file):
    spec_file.write_text(spec_file.read_text("utf-8") + "\n[plausible_values]\ncount = 7\n", "utf-8")
    status, printed = command("check", spec_file)
    assert (status, ".py" in printed) == (0, False)
    assert "Warning: [plausible_values] has no effect" in printed


def test_score_takes_one_source_of_item_error(command, tmp_path):
    files = "answers.csv", "--items", "items.csv", "--out", tmp_path / "scores.csv"
    status, printed = command("score", *files, "--item-error", "--item-error-from", tmp_path)
    assert (status, "Give one of them" in printed) == (2, True)
