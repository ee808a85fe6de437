"""Jobs that make far more than they read, to show that memory is counted in bytes."""

from collections.abc import Iterator

import polars as pl

from tasks import FrameTask, MapReduceTask


class LineForEachWord(MapReduceTask):
    """Text in; each word with the length of all the lines that it was sent with out."""

    def mapper(self, line: str) -> Iterator[tuple[str, str]]:
        for word in line.split():
            yield word, line

    def reducer(self, word: str, lines: Iterator[str]) -> Iterator[tuple[str, int]]:
        yield word, sum(map(len, lines))


class WideRows(MapReduceTask):
    """Each distinct line, with 100 KB beside it."""

    def mapper(self, line: str) -> Iterator[tuple[str, None]]:
        yield line, None

    def reducer(self, line: str, _: Iterator[None]) -> Iterator[tuple[str, str]]:
        yield line, line.ljust(100_000, ".")


class BasketPairs(FrameTask):
    """A basket of items a line in; how often each pair of them shares a basket out."""

    key = ("item", "other")

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        items = pl.col("line").str.split(" ")
        return (
            rows.select(item=items, other=items)
            .explode("item")
            .explode("other")
            .with_columns(count=1)
        )

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by("item", "other").agg(pl.sum("count"))

    combiner = reducer
