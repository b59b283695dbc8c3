"""The programmes, and the spec's names for them."""

from typing import get_args

import pandas as pd
import pytest

from naep_pipeline.data import DesignOptions, ScoringOptions, build_assessment
from naep_pipeline.data.programmes import NON_RESPONSE, PRESETS
from naep_pipeline.estimation import build_replicates


def choices(options, key):
    literal, _ = get_args(options.model_fields[key].annotation)
    return set(get_args(literal))


def test_the_spec_offers_just_the_programmes_names():
    assert choices(DesignOptions, "preset") == set(PRESETS)
    assert choices(ScoringOptions, "rules") == set(NON_RESPONSE) >= set(PRESETS)


@pytest.mark.parametrize("preset", PRESETS)
def test_replicates_are_checked_under_the_method_that_estimation_uses(preset):
    design = DesignOptions(preset=preset, stratum="zone", unit="half")
    assessment = build_assessment(pd.DataFrame({"zone": [1, 1, 2, 2], "half": [1, 2, 1, 2]}), design=design)
    assert build_replicates(assessment, design).design.method == PRESETS[preset].method
