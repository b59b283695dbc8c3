"""One assessment reads the same in every format, and in every form that people save."""

import csv
import tomllib
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import naep_pipeline
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Columns, DesignOptions, build_assessment, read_table
from naep_pipeline.data.readers import delimited, statistical


def text(encoding="utf-8", edit=lambda text: text, **options):
    return lambda frame, path: path.write_bytes(edit(frame.to_csv(index=False, **options)).encode(encoding))


def workbook(frame, path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Read me": ["Notes on the data"]}).to_excel(writer, sheet_name="Notes", index=False)
        frame.to_excel(writer, sheet_name="Data", index=False, startrow=3, startcol=1)
        writer.sheets["Data"].write(0, 0, "Grade 8")


def typed(frame, path):
    kinds = {name: "category" for name in frame if frame[name].nunique() < 4}
    frame.convert_dtypes().astype(kinds).to_parquet(path, row_group_size=2)


FORMS = {
    "plain.csv": text(),
    "semicolons.csv": text(sep=";", decimal=","),
    "semicolons-points.csv": text(sep=";"),
    "quoted-commas.csv": text(decimal=","),
    "tabs.tsv": text(sep="\t", decimal=","),
    "bars.txt": text(sep="|"),
    "quoted.csv": text(quoting=csv.QUOTE_ALL),
    "r.csv": text(na_rep="NA"),
    "bom.csv": text("utf-8-sig"),
    "utf16.txt": text("utf-16", sep="\t", lineterminator="\r\n"),
    "windows.csv": text("cp1252", sep=";", decimal=",", lineterminator="\r\n"),
    "mac.csv": text(lineterminator="\r"),
    "spaces.csv": text(sep=";", edit=lambda text: text.replace(";", " ; ")),
    "headers.csv": lambda frame, path: frame.rename(columns=lambda name: f" {name.upper()} ").to_csv(path, index=False),
    "empty-rows.csv": text(edit=lambda text: text.replace("\n", "\n\n,,\n" + "," * text.split()[0].count(",") + "\n")),
    "title.csv": text(sep=";", edit=lambda text: 'sep=;\n"Grade 8,\nspring";;\n\nExported;2026\n' + text),
    "shuffled.csv": lambda frame, path: frame.iloc[:: -1 if "id" in frame else 1, ::-1].to_csv(path, index=False),
    "typed.parquet": typed,
    "plain.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "title.xlsx": workbook,
    "spss.sav": pyreadstat.write_sav,
    "spss.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "stata.dta": pyreadstat.write_dta,
    "sas.xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form, tmp_path, students, item_table, read, clean, assert_same):
    FORMS[form](students, tmp_path / form)
    FORMS[form](item_table, tmp_path / f"items-{form}")
    assert_same(read(tmp_path / form, tmp_path / f"items-{form}"), clean)


def test_the_clean_form_holds_what_was_saved(clean, students):
    assert list(clean.students.index) == list(students["id"])
    assert list(clean.jurisdiction.categories) == ["NA", "Québec"]
    assert list(clean.students["support"]) == list(students["support"])
    assert list(clean.students["books"].cat.categories) == ["1", "2", "10"]
    np.testing.assert_array_equal(clean.students["ses"], students["ses"])
    np.testing.assert_array_equal(clean.responses, students[["q1", "q2", "q3"]])
    np.testing.assert_array_equal(clean.sample.replicate_weights, students.filter(like="rw"))


def test_frames_read_alike(students, item_table, clean, assert_same):
    design = DesignOptions(method="jk2", weight="wt", replicate_weights="rw*", stratum="zone", school="school")
    options = {"design": design, "columns": Columns(["support", "books"], ["ses"]), "jurisdiction": "state", "id": "id"}
    assert_same(build_assessment(students, item_table, **options), clean)
    assert_same(build_assessment(students.convert_dtypes().set_index("id"), item_table, **options), clean)


@pytest.mark.parametrize("form", ["semicolons.csv", "spss.sav", "spss.zsav", "stata.dta", "sas.xpt"])
def test_batches_do_not_show(form, tmp_path, students, read, clean, assert_same, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(delimited, "_BLOCKS_A_BATCH", 2)
    monkeypatch.setattr(statistical, "_BATCH_CELLS", 110)
    FORMS[form](students, tmp_path / form)
    assert_same(read(tmp_path / form), clean)


@pytest.mark.parametrize(
    "form", ["plain.csv", "typed.parquet", "plain.xlsx", "spss.sav", "spss.zsav", "stata.dta", "sas.xpt"]
)
@pytest.mark.parametrize("share", [0, 0.1, 0.8])
def test_a_truncated_file_is_refused(form, share, tmp_path, students, read):
    path = tmp_path / form
    FORMS[form](students, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=f"{form}.*(cut short|saved whole)"):
        read(path)


def test_spss_labels_and_missing_codes_survive_a_round_trip(tmp_path, students, read):
    students["books"] = np.tile([1, 2, 3, 9, 98, np.nan], 8)
    students.loc[0, "ses"] = 999
    labels = {"books": {1: "Few", 2: "Many", 9: "Refused"}}
    missing = {"books": [9, {"lo": 97, "hi": 99}], "ses": [999]}
    pyreadstat.write_sav(students, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges=missing)
    first = read(tmp_path / "a.sav")
    assert first.students["books"].value_counts(dropna=False).to_dict() == {"Few": 8, "Many": 8, "3": 8, np.nan: 24}
    assert np.isnan(first.students["ses"].iloc[0])

    book = first.codebook.query("variable == 'books'").astype({"code": float}).set_index("code")
    pyreadstat.write_sav(
        students.assign(books=first.codes["books"].astype(float).to_numpy()),
        tmp_path / "b.sav",
        variable_value_labels={"books": book["label"].dropna().to_dict()},
        missing_ranges={"books": list(book.index[book["missing"]]), "ses": [999]},
    )
    second = read(tmp_path / "b.sav")
    pd.testing.assert_frame_equal(second.codebook, first.codebook)
    assert book.loc[9].tolist() == ["books", "Refused", True]
    assert (second.codes["books"] == "9").sum() == 8


def test_stata_lettered_values_are_missing(tmp_path, students, read):
    students = students.astype({"books": object, "ses": object}).assign(books=[1, "a", 2] * 16, ses=[0.5, "b"] * 24)
    pyreadstat.write_dta(students, tmp_path / "a.dta", missing_user_values={"books": ["a"], "ses": ["b"]})
    assert read(tmp_path / "a.dta").students[["books", "ses"]].isna().sum().tolist() == [16, 24]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('item,a\nx,"1,234"\ny,987\n', "a holds 1,234, where ',' could mark decimals or thousands"),
        ("item;a;b\nx;1.234;0,5\ny;987;1\n", r"a holds 1.234, where '\.' could mark"),
        ("item,a\nx,1\nSource: the agency\n", "'Source: the agency', near line 3, has 1 cell, but the header has 2"),
        ('item,a\nx,"1\ny,2\nz,3\n', "quote before .* is not closed"),
        ("item,a,a\nx,1,2\n", "the column a appears twice"),
        ("item,a\n", "no rows of data"),
    ],
)
def test_an_ambiguous_table_is_refused(content, message, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv", ["item"])


@pytest.mark.parametrize("form", ["plain.csv", "semicolons-points.csv", "plain.xlsx"])
@pytest.mark.parametrize(
    "cells",
    [
        ["4,630", "-1,000.5", "0.5"],
        ["4.630", "−1.000,5", "0,5"],
        ["4\xa0630", "-1 000,5", ",5"],
        ["4630", "-1000,5", "0,5"],
    ],
)
def test_thousands_marks_are_read_where_the_column_leaves_no_doubt(form, cells, tmp_path, students, read):
    FORMS[form](students.assign(ses=cells * 16), tmp_path / form)
    assert read(tmp_path / form).students["ses"].tolist() == [4630, -1000.5, 0.5] * 16


def test_accents_and_spaces_have_one_spelling(tmp_path, students, read, clean, assert_same):
    students[:9] = students[:9].replace({"Élevé": "E\u0301leve\u0301", "Some, paid": "Some,\xa0paid"})
    students.to_csv(tmp_path / "a.csv", index=False)
    assert_same(read(tmp_path / "a.csv"), clean)


def test_a_failed_formula_is_no_blank(tmp_path, students, read):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        students.to_excel(writer, index=False)
        writer.sheets["Sheet1"].write_formula(2, 12, "=1/0", None, "#DIV/0!")
    with pytest.raises(InputError, match="data row 2, q1 is '#DIV/0!'"):
        read(tmp_path / "a.xlsx")


def test_two_likely_sheets_need_a_choice(tmp_path, students, read, clean, assert_same):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        students[:9].to_excel(writer, sheet_name="2024", index=False)
        students.to_excel(writer, sheet_name="2026", index=False)
    with pytest.raises(InputError, match="any of the sheets 2024, 2026"):
        read(tmp_path / "a.xlsx")
    assert_same(read(tmp_path / "a.xlsx", sheet="2026"), clean)


def test_another_encoding_can_be_named(tmp_path, students, read):
    students.assign(state="Łódź", support="x").to_csv(tmp_path / "a.csv", index=False, encoding="cp1250")
    assert list(read(tmp_path / "a.csv", encoding="cp1250").jurisdiction.categories) == ["Łódź"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r"])
def test_an_accent_far_down_a_long_file(encoding, end, tmp_path):
    names = ["plain"] * 20_000 + ["Élève de collège"] * 30_000
    (tmp_path / "t.csv").write_text(end.join(["item", *names]), encoding)
    assert read_table(tmp_path / "t.csv")["item"].tolist() == names


def test_text_that_we_guarded_from_spreadsheets_reads_back(tmp_path):
    (tmp_path / "t.csv").write_text("item,'=x\n'-9=omitted,'t\n")
    assert read_table(tmp_path / "t.csv").to_dict("list") == {"item": ["-9=omitted"], "=x": ["'t"]}


def test_a_small_table_keeps_text_and_both_ds(tmp_path):
    (tmp_path / "t.csv").write_text("Parameters\n ITEM ;d;D\n007;0,9;1,7\nNA;;1,7\n")
    table = read_table(tmp_path / "t.csv", ["item", "d"])
    assert table.fillna("").to_dict("list") == {"item": ["007", "NA"], "d": ["0.9", ""], "D": ["1.7", "1.7"]}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5), st.sampled_from([",.", ";,", "\t,"]))
def test_numbers_come_back_exactly(tmp_path_factory, numbers, marks):
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    pd.DataFrame({"item": "x", "a": [0.5, *numbers]}).to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    assert read_table(path)["a"].astype(float).tolist() == [0.5, *numbers]


WESTERN = [
    "Garçon",
    "Mädchen",
    "Niño",
    "Féminin",
    "Não",
    "Kyllä",
    "Zürich",
    "Østfold",
    "Île-de-France",
    "Þórshöfn",
    "Große",
    "Don’t",
    "Bogotá",
    "Città",
]


@given(st.lists(st.sampled_from(WESTERN), min_size=1, max_size=30), st.sampled_from(["utf-8", "utf-16", "cp1252"]))
def test_western_accents_keep_their_letters(tmp_path_factory, words, encoding):
    path = tmp_path_factory.mktemp("text") / "t.csv"
    path.write_text("item,scale\n" + "".join(f"question{j},{word}\n" for j, word in enumerate(words)), encoding)
    assert read_table(path)["scale"].tolist() == words


def test_cyrillic_is_refused_until_its_encoding_is_named_and_then_recorded(tmp_path, students, read):
    places = ["Москва", "Татарстан"]
    students.assign(state=np.repeat(places, 24), support="Нет").to_csv(
        tmp_path / "a.csv", index=False, encoding="cp1251"
    )
    with pytest.raises(InputError, match=r'a\.csv does not read as.*encoding = "cp1251"'):
        read(tmp_path / "a.csv")
    found = read(tmp_path / "a.csv", encoding="cp1251")
    assert list(found.jurisdiction.categories) == places
    assert found.encodings == {"a.csv": "cp1251", "items.csv": "utf-8"}


def test_parquet_decimals_and_untyped_columns(tmp_path, students, read):
    students.assign(books=Decimal("2.00"), q2=None, support=True).to_parquet(tmp_path / "a.parquet")
    found = read(tmp_path / "a.parquet")
    assert found.students[["books", "support"]].iloc[0].tolist() == ["2", "True"]
    assert found.responses["q2"].isna().all()


def test_the_sample_gives_identical_tables_in_every_format(tmp_path):
    root = Path(__file__).parents[2]
    spec = tomllib.loads((root / "specs/sample.toml").read_text())
    spec |= {"plausible_values": {"count": 2}, "report": {"by": ["SEX"]}, "conditioning": {"variables": ["Q1"]}}
    frames = [pd.read_csv(root / "data_samples/sample" / name) for name in ("students.csv", "items.csv")]
    results = []
    for form in ["plain.csv", "windows.csv", "spss.sav"]:
        spec["data"]["students"], spec["items"]["table"] = paths = [str(tmp_path / f"{n}-{form}") for n in "ab"]
        for frame, path in zip(frames, paths, strict=True):
            FORMS[form](frame, Path(path))
        results.append(naep_pipeline.run(spec).tables["estimates"])
        pd.testing.assert_frame_equal(results[-1], results[0], check_exact=True)
    assert results[0]["estimate"].count() > 100
