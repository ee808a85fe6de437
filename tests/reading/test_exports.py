"""The result as a workbook, Parquet or JSON Lines."""

import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
from python_calamine import CalamineWorkbook
from reading_kit import fails, succeeds

from luigi_mapreduce.formats.write import excel
from tasks import AverageScore, MapReduceTask, MissingCards, RunError, SameScore, WordCount, run_job

FORMS = ["xlsx", "parquet", "jsonl"]


class Lengths(MapReduceTask):
    columns = ("word", "length")

    def mapper(self, line):
        yield line, len(line)


class Ragged(MapReduceTask):
    def mapper(self, line):
        yield line, {"a": 1, "b": (2.5, "x"), "c": 2**60}[line]


def exported(form):
    path = f"out/result.{form}"
    if form == "parquet":
        return pl.read_parquet(path).rows(named=True)
    if form == "jsonl":
        return list(map(json.loads, Path(path).read_bytes().splitlines()))
    header, *rows = (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    return [
        {name: None if cell == "" else cell for name, cell in zip(header, row, strict=True)}
        for row in rows
    ]


@pytest.mark.sampled(14)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("job", "text", "options", "rows"),
    [
        (
            AverageScore,
            "=1+1 80\n007 1\n007 2\n",
            {"decimals": 1, "partitions": 2},
            [{"name": "007", "average": 1.5}, {"name": "=1+1", "average": 80}],
        ),
        (
            SameScore,
            "pe,b,1.5\npe,a,1.5\n",
            {},
            [{"course": "pe", "score": 1.5, "count": 2, "names": "a,b"}],
        ),
        (SameScore, "pe,a,1\n", {}, []),
        (WordCount, "", {}, []),
        (WordCount, "b a b\n", {"top": 1}, [{"word": "b", "count": 2}]),
        (MissingCards, "Club-11\n", {}, [{"suit": "Club"}]),
        (
            Lengths,
            "=1+1\n<r>a</r>\n",
            {},
            [{"word": "=1+1", "length": 4}, {"word": "<r>a</r>", "length": 8}],
        ),
        (Lengths, "", {}, []),
        (
            Ragged,
            "a\nb\n",
            {},
            [
                {"field_1": "a", "field_2": 1, "field_3": None},
                {"field_1": "b", "field_2": 2.5, "field_3": "x"},
            ],
        ),
    ],
)
def test_an_export_has_the_rows_under_their_names(job, text, options, rows, form):
    succeeds(job, text, format=form, **options)
    assert exported(form) == rows


@pytest.mark.parametrize(
    ("form", "value"), [("xlsx", str(2**60)), ("parquet", 2**60), ("jsonl", 2**60)]
)
def test_a_long_number_keeps_its_digits(form, value):
    succeeds(Ragged, "c\n", format=form)
    assert str(exported(form)[0]["value"]) == str(value)


def test_a_workbook_holds_no_formula():
    succeeds(WordCount, "=1+1 {=A1} http://a.b\n", format="xlsx")
    with zipfile.ZipFile("out/result.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet and b"hyperlink" not in sheet


@pytest.mark.parametrize("job", [WordCount, Lengths])
def test_a_result_too_large_for_a_sheet_leaves_the_old_one_whole(job, capsys):
    def files():
        return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}

    succeeds(job, "a\nb\n", format="xlsx")
    before = files()
    assert "--format parquet" in fails(job, "a" * 40_000, capsys, format="xlsx")
    assert files() == before


def test_more_rows_than_a_sheet_has_are_refused(monkeypatch):
    monkeypatch.setattr(excel, "SHEET_ROWS", 2)
    with pytest.raises(RunError, match="--format parquet"):
        run_job(WordCount(format="xlsx"), ["a", "b", "c"])
