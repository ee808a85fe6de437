"""The formats that a job of one's own can ask for."""

import csv
import io
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading_kit import read, read_at, refusal, succeeds

from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext
from luigi_mapreduce.formats.source import OpenedFile
from luigi_mapreduce.plan import ReadOptions
from tasks import FrameTask, JsonLines, Lines, MapReduceTask, Number, Table, Text

SALES = Table(user=Text(), amount=Number())


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("user,amount\n007,1\nbob,\n", [("007", "1"), ("bob", "")]),
        (
            "Sales\nuser;amount\namy;1,5\nSales\nuser;amount\nbob;2\n",
            [("amy", "1,5"), ("bob", "2")],
        ),
        ("user tags\namy a,b\nbob c,d\n", [("amy", "a,b"), ("bob", "c,d")]),
        ("user\namy\nbob\n", [("amy",), ("bob",)]),
        ("city\nNew York\nSan Jose\nRome\n", [("New York",), ("San Jose",), ("Rome",)]),
        ("x^,y\nx^,1\n", [("x^", "1")]),
        ("", []),
    ],
)
def test_a_table_with_no_columns_named_is_text_under_its_header(text, rows):
    assert read(Table(), text)[:2] == (rows, {})


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (",legs\nant,6\n", [{"": "ant", "legs": "6"}]),
        ('"","legs"\n"ant",6\n', [{"": "ant", "legs": "6"}]),
        ('"legs"\t"wings"\n"ant"\t6\t0\n', [{"": "ant", "legs": "6", "wings": "0"}]),
        ("full name\nAmy Lee\n\nBob Ray\n", [{"full name": "Amy Lee"}, {"full name": "Bob Ray"}]),
        (
            'id,note\r\n1,"a\rb"\r\n2,"a\r\n"\r\n',
            [{"id": "1", "note": "a\rb"}, {"id": "2", "note": "a\r\n"}],
        ),
        ("_line,b\n7,8\n", [{"_line": "7", "b": "8"}]),
        ("cafe\u0301,b\n7,8\n", [{"café": "7", "b": "8"}]),
        ("a,,c\n1,2,\n", [{"a": "1", "column_2": "2", "c": ""}]),
    ],
)
def test_ordinary_csv_is_read_exactly(text, rows):
    source = OpenedFile.open(io.BytesIO(text.encode()), "a.csv", Table(), ReadOptions())
    source.sniff("a.csv")
    block = Block([b"".join(source.chunk(1000))], source.layout)
    assert [row for _, row in Table().records(block, MapContext())] == rows


@pytest.mark.parametrize("cell", ["{}", '"{},"'])
def test_a_table_of_thousands_of_columns(cell):
    rows = [[cell.format(f"r{row}c{column}") for column in range(2000)] for row in range(4)]
    found = read_at(1 << 20, Table(), "".join(",".join(row) + "\n" for row in rows))
    assert found[:2] == ([tuple(each.strip('"') for each in row) for row in rows[1:]], {})


def test_a_file_whose_every_row_fails_has_the_wrong_layout():
    said = refusal(SALES, "user,amount\n1.5,amy\n2,bob\n")
    assert "the layout is wrong" in said and "--max-bad-records" not in said


def test_named_columns_are_found_by_heading_or_by_order():
    for text in ("Amount,day,USER\n1.10,mon,amy\n", "amy 1.1\n"):
        assert read(SALES, text).rows == [("amy", Decimal("1.1"))]
    assert read(Table(user=Text()), "user\namy\n").rows == [("amy",)]
    assert "'amount'" in refusal(SALES, "user,price\namy,1\n")
    assert "read twice" in refusal(Table(), "a,a\n1,2\n")


def test_a_row_without_its_number_is_a_bad_record():
    assert list(read(SALES, "user,amount\namy,1\nbob\ncarl,\n").rejected) == [3, 4]


def test_bad_rows_do_not_hide_the_header():
    assert list(read(SALES, "user amount\namy\tx\t1\n", delimiter="space").rejected) == [2]


def test_json_lines():
    text = '{"user": "amy", "n": 1}\n\n{"user": \n{"user": "bob", "n": 2}\n'
    found = read(JsonLines(), text)
    assert (found.rows, list(found.rejected)) == (
        [{"user": "amy", "n": 1}, {"user": "bob", "n": 2}],
        [3],
    )


@pytest.mark.parametrize(
    "bad", ['{"n": ', '{"n": "x"}', '{"n": 1.5}', "[1]", "3", '{"n": 1} {"n": 1}', "null"]
)
def test_a_frame_of_json_lines_rejects_what_does_not_fit(bad):
    context = MapContext()
    frame = JsonLines(n=pl.Int64).frame(
        Block([f'{{"n": 1}}\n{bad}\n\n{{"n": 2, "m": 0}}\n{{}}\n'.encode()]), context
    )
    assert frame.rows(named=True) == [
        {"n": n, LINE_INDEX: line} for n, line in [(1, 0), (2, 3), (None, 4)]
    ]
    assert [each.place.line for each in context.rejections] == [1]


class SpendByRecord(MapReduceTask):
    input_format = SALES

    def mapper(self, row):
        yield row["user"], row["amount"]

    def reducer(self, user, amounts):
        yield user, sum(amounts)


class SpendByFrame(FrameTask):
    input_format = SALES
    key = ("user",)

    def reducer(self, pairs):
        return pairs.group_by("user").agg(pl.sum("amount"))


@pytest.mark.parametrize("job", [SpendByRecord, SpendByFrame])
def test_both_kinds_of_job_read_a_table(job):
    assert succeeds(job, "user,amount\namy,0.1\nbob,5\namy,0.2\n") == "amy\t0.3\nbob\t5\n"


cells = st.text('ab 张é,;|\t"\n#-', max_size=6).map(lambda text: f"a{text}z")
line_ends = st.sampled_from(["\n", "\r\n", "\r"])
sizes = st.sampled_from([1, 7, 20, 1000])


@settings(max_examples=120)
@given(
    rows=st.lists(st.tuples(cells, cells, st.decimals(-999, 999, places=2)), max_size=6),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
    end=line_ends,
    size=sizes,
)
def test_any_table_that_the_csv_module_writes(rows, delimiter, quoting, encoding, end, size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(
        [("user", "note", "amount"), *rows]
    )
    data = text.getvalue().replace("\n", end).encode(encoding)
    # A letter or two is too little to tell GBK by.
    found = read_at(size, SALES, data, encoding=encoding if encoding == "gb18030" else "")
    assert found[:2] == ([(user.replace("\n", end), amount) for user, _, amount in rows], {})


@settings(max_examples=120)
@given(st.sampled_from([",", "\t", " "]), st.text('a1,\t "\n，', max_size=25), sizes)
def test_any_text_below_a_header_reads_alike_at_any_split_size(separator, body, size):
    text = f"user{separator}amount\namy{separator}1\n{body}"
    assert read_at(size, SALES, text, delimiter=separator) == read_at(
        1000, SALES, text, delimiter=separator
    )


@given(
    st.lists(st.tuples(st.text('x^ "张\u2028\f', min_size=1, max_size=5), line_ends), max_size=8),
    sizes,
)
def test_lines_end_only_at_line_ends(lines, size):
    assert read_at(size, Lines(), "".join(map("".join, lines))).rows == [line for line, _ in lines]


def test_a_mark_of_absence_may_be_a_number():
    form = Table(amount=Number(absent=frozenset({"-1"})), user=Text())
    assert read(form, "5,amy\n-1,bob\n").rows == [(5, "amy")]


def test_whole_numbers_in_the_first_column_beside_a_bad_record():
    found = read(Table(amount=Number(), user=Text()), "amount,user\n5,amy\n6,\n,\n")
    assert found[:2] == ([(5, "amy")], {3: "the user is empty"})
