import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Columns, DataOptions, DesignOptions, ItemOptions, read_assessment
from naep_pipeline.data.programmes.naep import parse_layout
from naep_pipeline.data.readers.fixed_width import FixedWidthFile


def line(name, start, width, decimals=0, key="", labels=(), name_width=8):
    entries = "".join(f"{code:>2}{label:<20}{0:>6}" for code, label in labels)
    place = f"{name:<{name_width}}{start:>4}{width:>2}{decimals}1   3"
    return f"{place}{'About ' + name:<50}{key:<10}{'':8}{len(labels):>2}{entries}\n"


def layout(name_width=8):
    choice = [(1, "A"), (2, "B *"), (3, "C"), (8, "Omitted"), (9, "Not Reached"), (0, "Multiple")]
    rubric = [*((level, "Level") for level in range(1, 6)), (55, "Illegible"), (88, "Omitted"), (99, "Not Reached")]
    variables = [
        ("ID", 1, 3),
        ("WT", 4, 5, 2),
        ("RACE", 9, 1, 0, "", [(1, "Other"), (2, "Other"), (3, "Third")]),
        ("MC", 11, 1, 0, "010", choice),
        ("CR", 12, 2, 0, "01223", rubric),
        ("YEARS", 14, 2, 0, "", [(88, "Omitted")]),
    ]
    return "".join(line(*variable, name_width=name_width) for variable in variables)


RECORDS = ["001  1501x2 5 7", "002123452x055-1", "003  1.53x88888", "004    14x999  ", "005  100 x   12"]


@pytest.fixture
def read_dat(tmp_path):
    def read_dat(records=RECORDS, name_width=8, **data):
        (tmp_path / "a.fr2").write_text(layout(name_width), newline="\r\n")
        (tmp_path / "a.dat").write_text("\n".join(records) + "\n\n", newline="\r\n")
        (tmp_path / "items.csv").write_text("item\nMC\nCR\n")
        data = DataOptions(**{"students": tmp_path / "a.dat", "layout": tmp_path / "a.fr2", "id": "ID"} | data)
        items = ItemOptions(table=tmp_path / "items.csv")
        return read_assessment(data, DesignOptions(weight="WT"), items, Columns(["RACE"], ["YEARS"]))

    return read_dat


@pytest.mark.parametrize("name_width", [8, 32])
def test_both_widths_of_layout(name_width, read_dat):
    found = read_dat(name_width=name_width)
    assert list(found.students.index) == ["001", "002", "003", "004", "005"]
    assert found.sample.weight.tolist() == [1.5, 123.45, 1.5, 0.01, 1]
    assert list(found.students["RACE"].cat.categories) == ["Other (1)", "Other (2)", "Third", "4"]
    np.testing.assert_array_equal(found.students["YEARS"], [7, -1, np.nan, np.nan, 12])
    np.testing.assert_allclose(found.responses, [[1, 3], [1 / 3, 0], [1 / 3, 0], [np.nan] * 2, [np.nan] * 2])
    assert found.descriptions == {"RACE": "About RACE", "YEARS": "About YEARS"}
    assert found.answers["MC"].tolist() == [2, -1, -1, -1, -1]


def test_a_short_record_or_a_forgotten_layout_is_refused(read_dat):
    with pytest.raises(InputError, match="line 5 has 9 characters, but a record has 15"):
        read_dat([*RECORDS[:4], RECORDS[4][:9]])
    with pytest.raises(InputError, match=r'Name its layout: layout = "a\.fr2"'):
        read_dat(layout=None)


LABELS = st.dictionaries(st.integers(0, 99), st.text("ab 1*", max_size=20).map(str.strip), max_size=4)


@given(
    st.text("AB1", min_size=1, max_size=8), st.integers(1, 9999), st.integers(1, 99), LABELS, st.sampled_from([8, 32])
)
def test_a_written_layout_is_read_back(name, start, width, labels, name_width):
    variable = parse_layout(line(name, start, width, 2, "01", labels.items(), name_width), "a.fr2")[name]
    assert (variable.start, variable.width, variable.decimals, variable.key) == (start - 1, width, 2, "01")
    assert variable.labels == {str(code): label for code, label in labels.items()}


@given(st.integers(0, 1200), st.integers(0, 40), st.text("019 -*\n\x00²é", max_size=4))
def test_a_damaged_layout_is_sound_or_our_own_error(start, removed, inserted):
    try:
        variables = parse_layout(layout()[:start] + inserted + layout()[start + removed :], "a.fr2")
    except InputError:
        return
    assert all(variable.start >= 0 and variable.width > 0 for variable in variables.values())


def test_every_count_in_the_primer_layout(shared):
    file = FixedWidthFile(shared / "data/naep-primer/M36NT2PM.dat", shared / "data/naep-primer/M36NT2PM.fr2", None)
    labelled = [variable for variable in file.variables.values() if variable.counts]
    table = file.read(variable.name for variable in labelled)
    for variable in labelled:
        codes, values = table[variable.name].coded()
        found = dict(zip(values, np.bincount(codes[codes >= 0]), strict=True))
        assert {code: found.get(code, 0) for code in variable.counts} == variable.counts, variable.name
    assert sum(variable.start >= 936 for variable in labelled) == 14


def read_spec(shared, name, columns, **data):
    spec, context = tomllib.loads((shared / "specs" / name).read_text()), {"folder": shared / "specs"}
    data = DataOptions.model_validate(spec["data"] | data, context=context)
    items = ItemOptions.model_validate(spec["items"], context=context)
    return read_assessment(data, DesignOptions(**spec["design"]), items, columns)


def test_the_primer_with_its_school_file(shared):
    folder = shared / "data/naep-primer"
    join = {"file": folder / "M36NC2PM.dat", "layout": folder / "M36NC2PM.FR2", "on": {"SCRPSU": "SSCRPSU"}}
    found = read_spec(shared, "primer.toml", Columns(["C052601", "SCRPSU"], [], {"all": "MRPCM*"}), joins=[join])
    assert (len(found), found.exclusions) == (16_915, {"RPTSAMP is not 1": 691})
    assert found.responses.isna().all(axis=1).sum() == 393
    assert np.average(found.supplied_values["all"].mean(axis=1), weights=found.sample.weight) == pytest.approx(
        275.889183
    )
    schools = pd.read_fwf(folder / "M36NC2PM.dat", widths=[4, 1], header=None, index_col=0)[1]
    expected = schools.reindex(found.students["SCRPSU"].astype(int))
    np.testing.assert_array_equal(found.codes["C052601"].astype(float), expected)
    assert found.joins["matched"].item() == expected.index.isin(schools.index).sum()


def test_the_pisa_weights_fit_fay_in_every_country(shared):
    found = read_spec(shared, "pisa2006.toml", Columns())
    assert (len(found), len(found.jurisdictions()), found.sample.replicate_weights.shape[1]) == (110_236, 26, 80)
