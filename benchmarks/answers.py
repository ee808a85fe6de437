"""Checking a result against a peer's, or against a query that shares no code with the engine."""

import hashlib
from itertools import zip_longest
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.stopwatch import Failure


def agree(ours: Path, theirs: Path, *, any_order: bool = False) -> None:
    """Each is a file, or a folder of part files."""
    digest = _digest(ours, any_order)
    if digest == hashlib.sha256().digest():
        raise Failure(f"{ours} is empty.")
    if digest != _digest(theirs, any_order):
        raise Failure(f"{ours} and {theirs} differ.")


def same_rows(ours: Path, theirs: Path, in_order: bool) -> None:
    """Check that the results within two folders have the same rows, up to float rounding."""
    found, expected = _rows_in(ours), _rows_in(theirs)
    if not in_order:
        found, expected = found.sort(pl.all()), expected.sort(pl.all())
    try:
        assert_frame_equal(found, expected, check_dtypes=False, rel_tol=1e-9, abs_tol=1e-9)
    except AssertionError as error:
        raise Failure(f"The results in {ours} and {theirs} differ. {error}") from None


def averages(source: Path, result: Path) -> None:
    rows = _scan(source, " ", name=pl.String, score=pl.Int64)
    expected = rows.group_by("name").agg(pl.sum("score") // pl.len()).sort("name")
    _equal(expected, _scan(result, "\t", name=pl.String, score=pl.Int64), result)


def words(source: Path, result: Path) -> None:
    """Compare sums of hashes, since the counts may not fit in memory. Keys must also rise."""
    word, count = pl.col("word"), pl.col("count")
    mark = (word.hash() % 2**24).cast(pl.Int64)
    text = _scan(source, "\t", word=pl.String).select(word.str.split(" ")).explode("word")
    found = _scan(result, "\t", word=pl.String, count=pl.Int64)
    _equal(
        text.select(mark.sum(), count=pl.len(), rises=True),
        found.select((mark * count).sum(), count.sum(), rises=(word > word.shift()).all()),
        result,
    )


def ties(source: Path, result: Path) -> None:
    """Each tie's count, and the length of its names."""
    rows = _scan(source, ",", course=pl.String, names=pl.String, score=pl.Int64)
    length = pl.col("names").str.len_bytes()
    groups = rows.group_by("course", "score").agg(count=pl.len(), names=(length + 1).sum() - 1)
    found = _scan(result, "\t", course=pl.String, score=pl.Int64, count=pl.Int64, names=pl.String)
    _equal(
        groups.filter(pl.col("count") > 1).sort("course", "score"),
        found.with_columns(length),
        result,
    )


def requests(source: Path, result: Path) -> None:
    """Each user's number of requests."""
    rows = _scan(source, " ", address=pl.String, identity=pl.String, user=pl.String)
    user = pl.when(pl.col("user") == "-").then("address").otherwise("user")
    found = _scan(result, "\t", user=pl.String, sessions=pl.Int64, requests=pl.Int64)
    _equal(
        rows.group_by(user=user).agg(requests=pl.len()).sort("user"), found.drop("sessions"), result
    )


def visits(source: Path, result: Path) -> None:
    rows = _scan(source, " ", user=pl.String, second=pl.Int64, page=pl.String).sort(
        "user", "second", "page"
    )
    sessions = (pl.col("second").diff() > 1800).sum().cast(pl.Int64) + 1
    expected = rows.group_by("user").agg(sessions.alias("sessions"), pl.first("page")).sort("user")
    _equal(expected, _scan(result, "\t", user=pl.String, sessions=pl.Int64, page=pl.String), result)


def line_lengths(source: Path, result: Path) -> None:
    line = pl.col("line")
    pairs = _scan(source, "\t", line=pl.String).select(
        word=line.str.split(" "), length=line.str.len_chars()
    )
    expected = (
        pairs.explode("word")
        .group_by("word")
        .agg(pl.col("length").cast(pl.Int64).sum())
        .sort("word")
    )
    _equal(expected, _scan(result, "\t", word=pl.String, length=pl.Int64), result)


def wide_rows(source: Path, result: Path) -> None:
    with result.open() as found:
        for line, row in zip_longest(sorted(set(source.read_text().splitlines())), found):
            if row != f"{line}\t{line:.<100000}\n":
                raise Failure(f"{result} is wrong.")


def basket_pairs(source: Path, result: Path) -> None:
    """For each item, its pairs with any other."""
    items = pl.col("line").str.split(" ")
    pairs = _scan(source, "\t", line=pl.String).select(
        item=items, count=items.list.len().cast(pl.Int64)
    )
    found = _scan(result, "\t", item=pl.String, other=pl.String, count=pl.Int64)
    expected, found = (
        each.group_by("item").agg(pl.sum("count")).sort("item")
        for each in (pairs.explode("item"), found)
    )
    _equal(expected, found, result)


def total(source: Path, result: Path) -> None:
    expected = _scan(source, " ", name=pl.String, score=pl.Int64).select(pl.len(), pl.sum("score"))
    _equal(
        expected,
        _scan(result, "\t", key=pl.String, len=pl.Int64, score=pl.Int64).drop("key"),
        result,
    )


def no_king(source: Path, result: Path) -> None:
    if result.read_bytes() != b"Spade\t13\n":
        raise Failure(f"{result} is wrong.")


def _rows_in(folder: Path) -> pl.DataFrame:
    if (folder / "folders.parquet").exists():
        rows = pl.read_parquet(folder / "folders.parquet", hive_partitioning=True)
        return rows.select(sorted(rows.columns))
    patterns = "result.tsv", "result/result.tsv", "result/part-*"
    files = [path for each in patterns for path in sorted(folder.glob(each))]
    text = b"".join(path.read_bytes() for path in files)
    if not text:
        raise Failure(f"{folder} holds no rows.")
    return pl.read_csv(text, separator="\t", has_header=False, quote_char=None)


def _digest(path: Path, any_order: bool) -> bytes:
    parts = sorted(path.glob("part-*")) if path.is_dir() else [path]
    lines = [line for part in parts for line in part.read_bytes().splitlines(keepends=True)]
    return hashlib.sha256(b"".join(sorted(lines) if any_order else lines)).digest()


def _scan(path: Path, separator: str, **schema: type[pl.DataType]) -> pl.LazyFrame:
    """The first columns of a file."""
    rows = pl.scan_csv(
        path, separator=separator, has_header=False, quote_char=None, infer_schema=False, glob=False
    )
    return rows.select(
        pl.nth(n).cast(kind).alias(name) for n, (name, kind) in enumerate(schema.items())
    )


def _equal(expected: pl.LazyFrame, found: pl.LazyFrame, result: Path) -> None:
    if not expected.collect(engine="streaming").equals(found.collect(engine="streaming")):
        raise Failure(f"{result} is wrong.")
