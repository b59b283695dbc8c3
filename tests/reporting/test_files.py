"""The CSV tables and the workbook."""

import csv
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import naep_pipeline
from naep_pipeline.reporting import OutputOptions, workbook, write_outputs
from naep_pipeline.writing import delimited


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def book(folder):
    return openpyxl.load_workbook(folder / "tables.xlsx")


def test_csv_numbers_are_exact(folder, results):
    published = {f"tables/{name}": table for name, table in results.published().items()}
    exact = {f"students/tables/{name}": results.tables[name] for name in ["regressions"]}
    for name, table in (published | exact).items():
        saved = pd.read_csv(folder / f"{name}.csv", engine="pyarrow")
        assert list(saved) == list(table)
        for column in table.select_dtypes(["number", "bool"]):
            np.testing.assert_array_equal(saved[column], table[column])


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.text(st.characters(codec="utf-8", min_codepoint=1)))))
def test_any_number_and_text_round_trips(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    delimited.write_csv([pd.DataFrame(rows, columns=["number", "text"])], path)
    for (number, text), saved in zip(rows, rows_of(path)[1:], strict=True):
        assert float(saved[0]) == number
        assert saved[1] == text or (saved[1] == f"'{text}" and text.strip()[0] in "=+-@")


def test_only_formulas_get_an_apostrophe(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_CELLS_A_BATCH", 6)
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5 to 0"]
    plain = [">100", "-5", "-0.25", "+3", "1-2", "007", "None", "a=b", 'say "x", twice', "I Don't Know"]
    delimited.write_csv([pd.DataFrame({"=name": risky + plain, "value": -1.5})], tmp_path / "t.csv")
    expected = [[f"'{text}", "-1.5"] for text in risky] + [[text, "-1.5"] for text in plain]
    assert rows_of(tmp_path / "t.csv") == [["'=name", "value"], *expected]


def test_sheets_hold_the_tables_with_numbers_as_numbers(book, results):
    for name, table in results.published().items():
        header, *rows = book[name].values
        assert list(header) == list(table)
        for column, cells in zip(table, zip(*rows, strict=True), strict=True):
            if table[column].dtype.kind == "f":
                assert not any(isinstance(cell, str) for cell in cells)
                np.testing.assert_allclose(np.array(cells, float), table[column], rtol=1e-15)
            else:
                assert ["" if cell is None else cell for cell in cells] == table[column].tolist()


def test_the_workbook_has_no_formula_link_or_path(book, folder):
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} <= {"s", "n", "b"}
    assert not any(cell.hyperlink for cell in cells)
    with zipfile.ZipFile(folder / "tables.xlsx") as archive:
        assert not any(b"confidential" in archive.read(name) for name in archive.namelist())


def test_the_summary_and_the_account_of_the_run(book, results):
    rows = {row[1]: row for row in book["Summary"].values}
    mean = results.estimates.query("jurisdiction == 'North' and variable == 'All' and statistic == 'mean'").iloc[0]
    assert rows["Group"][4] == "Mean"
    assert rows["North"][4:6] == pytest.approx((mean["estimate"], mean["se"]))
    assert set(rows["Tiny group"][2:]) == {"‡", "(†)"}
    facts = {row[1]: row[2] for row in book["About this run"].values}
    assert facts["students.sav"] == next(iter(results.manifest["inputs"].values()))
    assert (facts["students"], facts["method"], facts["analysed"]) == ("students.sav", "jk2", 2400)
    assert "priors" not in facts


def test_unknown_tables_are_written_and_cut_sheets_say_so(results, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_CELLS", 2000)
    texts = ["<r><t>a</t></r>", "http://example.org", "{=1}", None]
    extra = {"odd": pd.DataFrame({"text": texts, "x": [np.inf, 1, 2, None]}), "long": pd.DataFrame({"x": range(3000)})}
    results = replace(results, tables=results.tables | extra)
    write_outputs(results, results.published(), tmp_path, OutputOptions(plausible_values=()))
    book = openpyxl.load_workbook(tmp_path / "tables.xlsx")
    assert list(book["odd"].values)[1:] == [(texts[0], "inf"), (texts[1], 1), (texts[2], 2)]
    assert book["long"]["A1"].value == "Only 2,000 of 3,000 rows: the first. All are in tables/long.csv."
    assert "those whose scale is composite and whose statistic is mean" in book["estimates"]["A1"].value
    assert len(rows_of(tmp_path / "tables" / "long.csv")) == 3001
    assert len(rows_of(tmp_path / "tables" / "estimates.csv")) == len(results.estimates) + 1
    assert [path.name for path in (tmp_path / "students").iterdir()] == ["tables"]


def test_a_second_run_gives_the_same_bytes(spec, folder, tmp_path):
    naep_pipeline.run(spec, tmp_path, jobs=1)
    names = [f"tables/{path.name}" for path in (folder / "tables").iterdir()]
    names += ["report.html", "tables.xlsx", "students/plausible_values.parquet", "students/plausible_values.csv"]
    assert [name for name in names if (folder / name).read_bytes() != (tmp_path / name).read_bytes()] == []
