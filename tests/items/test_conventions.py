"""Item parameters mean what their author meant."""

from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.parameter_table import read_bank, read_parameter_table
from naep_pipeline.items import MODELS, ItemParameters

PEERS = Path(__file__).parents[1] / "reference" / "parameter_tables"


def read(text, **options):
    return ItemParameters.from_frame(pd.read_csv(StringIO(text.replace(";", "\n")), dtype=str), **options)


@pytest.mark.parametrize(
    "name", ["mirt_intercepts", "mirt_locations", "tam_intercepts", "tam_locations", "tam3pl_intercepts"]
)
def test_a_peers_table_gives_the_peers_curves(name):
    expected = pd.read_csv(PEERS / f"{name.split('_')[0]}_curves.csv", index_col=0).fillna(0).to_numpy()
    models = {f"I{j}": None for j in range(1, 8)} | (
        {"I5": "GRM", "I6": "GPCM", "I7": "GPCM"} if "mirt_l" in name else {}
    )
    items = ItemParameters.from_frame(read_bank(PEERS / f"{name}.csv", models)[0])
    tolerance = 1e-5 if "3pl" in name else 1e-6  # TAM's 3PL stops while its own table and curves differ by that much
    np.testing.assert_allclose(items.probabilities(0.6)[:, :, 0], expected, atol=tolerance)


@pytest.mark.parametrize(
    "header",
    [
        "NAEP ID,aj,bj,cj,dj1,dj2,dj3",
        "Item,Slope (aj),Location (bj),Guessing (cj),Step 1 (dj1),Step 2 (dj2),Step 3 (dj3)",
        "item,a,b,c,d1,d2,d3",
    ],
)
def test_naep_and_the_iea_have_our_notation(header):
    items = read(f"{header};x,0.55,1.46,†,0.04,0.41,-0.45;y,1,0.7,0.2,†,†,†;z,1,0.7,0,,,")
    expected = [[0.500899, 0.255495, 0.184188, 0.059418], [0.4, 0.6, 0, 0], [0.5, 0.5, 0, 0]]
    np.testing.assert_allclose(items.probabilities(0.7)[:, :, 0], expected, atol=1e-6)
    assert items.models.tolist() == ["GPCM", "3PL", "2PL"]


def test_the_pirls_workbook_is_read_as_it_is(shared):
    path = shared / "data/pirls2016-items/P16_IRTItemParameters.xlsx"
    items = ItemParameters.from_frame(read_parameter_table(path))
    sheet = pd.read_excel(path, engine="openpyxl").dropna(subset="Slope (aj)")
    assert len(items) == len(sheet) > 200
    np.testing.assert_array_equal(items.c, sheet["Guessing (cj)"].fillna(0))
    np.testing.assert_array_equal(items.steps[:, 1], sheet["Step 2 (dj2)"])
    assert set(items.D) == {1.7}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("item,a,b,guess;x,1,0,0.2", "the column guess .* could be an item parameter"),
        ("item,a,b,g;x,1,0,0.2", "the column g .* could be"),
        ("item,a,b,z;x,1,0,0.2", "the column z .* rename it to note_z"),
        ("item,a,b,c,constant;x,1,0,0.2,1.702", "the column constant"),
        ("item,a,b,c,step1,step2;x,1,0,0,0.3,-0.3", "the column step1"),
        ("item,a,b,c_est;x,1,0,0.45", "the column c_est"),
        ("item,a,b,metric;x,1,0,1", "the column metric"),
        ("item,model,a,b,c;x,3PL,1,0,0;y,3PL,1,0,0;z,3PL,1,0,0", "every c is 0"),
        ("item,a,b,D;x,1,0,1;y,1,0,", "item y has no D"),
        ("item,a,b,c,b1,b2;x,1,,,0.4,-0.3", "the metric is unknown"),
        ("item,model,a,b;x,3PL,1,0", "is 3PL but has no c"),
        ("item,model,a,b,c;x,4PL,1,0,0.2", "is 4PL but has no d"),
        ("item,a,b,d;x,1,0,1", "has d = 1 but is not stated to be 4PL"),
        ("item,a,b,d;x,1,0,0.8", "has d = 0.8 but is not stated to be 4PL"),
        ("item,model,a,b,c,d;x,3PL,1,0,0.2,0.9", "has d = 0.9 but is not stated to be 4PL"),
        ("item,b;x,0.3", "lacks a, the slope"),
        ("item,xsi;x,0.3", "has xsi but no slope"),
        ("item,model,a,b;x,Rasch,1,0.3", "is Rasch with a = 1 but no D"),
        ("item,a,b,d1,d2;x,1,0,0,0;y,1,0,0.3,-0.3", "item x has steps that are all 0"),
        ("item,a,b1,b2;x,1,-0.3,0.4", "could be GPCM's or GRM's"),
        ("item,a1,a2,d;x,1,0.5,0.3", "slopes on several dimensions"),
        ("item,a1,d,D;x,1,0.3,1.7", "take no D other than 1"),
        ("item,a1,ak0,ak1,ak2,d0,d1,d2;x,1,0,1.4,2,0,0.3,0.1", "scoring coefficients"),
        ("item,AXsi_.Cat1,AXsi_.Cat2,B.Cat1.Dim1,B.Cat2.Dim1;x,0.1,0.5,1,1.4", "not 1, 2, … times the first"),
    ],
)
def test_what_is_ambiguous_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        read(table)


@pytest.mark.parametrize(
    "table",
    [
        "item,a,b,g,u,D;x,1.7,0.5,0.25,1,1",
        "item,a,b,c,year,p_value,n,se_a,note_guess;x,1,0.5,0.25,2019,0.31,900,0.1,0.2",
        "item,a,b,c,booklet_location,alpha_if_deleted,d1;x,1,0.5,0.25,12,0.8,—",
        "item,xsi,B,guess;x,0.85,1.7,0.25",
    ],
)
def test_what_is_plain_is_read(table):
    assert read(table).probabilities(0.5 + np.log(3) / 1.7)[0, 1, 0] == pytest.approx(0.25 + 0.75 * 0.75)


def test_a_conventions_own_d_cannot_be_overridden():
    with pytest.raises(InputError, match=r"has D = 1\.7, but D = 1 was asked for"):
        read("NAEP ID,aj,bj;x,1,0", D=1)


@given(st.lists(st.sampled_from(list(MODELS)), min_size=1, max_size=6), st.integers(0, 1000))
def test_our_own_tables_and_any_of_their_rows_read_back(models, seed):
    rng, kinds = np.random.default_rng(seed), [MODELS[name] for name in models]
    steps = np.array([[0.5, -0.5] if kind.polytomous else [0, np.nan] for kind in kinds])
    c, d = np.array([(0.2 * kind.guessing, 1 - 0.1 * kind.ceiling) for kind in kinds]).T
    labels = np.array([[f"i{j}", "theta", name] for j, name in enumerate(models)], object).T
    items = ItemParameters(*labels, rng.uniform(0.5, 2, len(c)), rng.normal(size=len(c)), c, d, steps, c * 0 + 1.7)
    for rows in (slice(None), slice(1)):
        again = ItemParameters.from_frame(items.to_frame()[rows])
        np.testing.assert_array_equal(again.probabilities(0.3)[:, :2], items[rows].probabilities(0.3)[:, :2])
