"""Streaming jobs: the mapper, combiner and reducer are programs that keep Hadoop Streaming's contract."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames, sorting
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.base import Lines
from luigi_mapreduce.formats.block import Block, Tally
from luigi_mapreduce.formats.rows import TEXT
from luigi_mapreduce.kernels.base import HEAVY_KEYS, Kernel, Load
from luigi_mapreduce.kernels.programs import Program

TRACED_LINES = 5


class StreamingKernel(Kernel):
    group_by = ("group",)
    shuffle_order = ("key",)
    result_order = ("_order",)
    # As in Hadoop: a script that keeps a running total or a top ten counts on seeing every key.
    default_partitions = 1

    def __init__(
        self,
        programs: tuple[Program, Program | None, Program | None],
        key_fields: int,
        partition_fields: int,
        budget: Budget,
    ) -> None:
        super().__init__(Lines(), budget)
        self._mapper, self._combiner, self._reducer = programs
        self._key_fields, self._partition_fields = key_fields, partition_fields
        self.has_combiner = self._combiner is not None and self._reducer is not None

    def map(self, blocks: Iterable[Block], tally: Tally) -> Iterator[pl.DataFrame]:
        counters = tally.counters
        pairs: Iterator[pl.DataFrame] = chain.from_iterable(
            self._map_file(file, same_file, counters) for file, same_file in groupby(blocks, lambda block: block.file)
        )
        if self._combiner and self.has_combiner:
            ordered = _counted(sorting.sort(pairs, ["key"], self.budget, counters), counters, names.COMBINE_INPUT)
            combined = map(self._pairs, self._combiner.run(map(_as_input, ordered), counters))
            pairs = _counted(combined, counters, names.COMBINE_OUTPUT)
        return frames.batches(_counted(pairs, counters, names.REDUCE_INPUT), self.budget.groups)

    def reduce(self, pairs: Iterable[pl.DataFrame], load: Load) -> Iterator[pl.DataFrame]:
        pairs = _weighed(pairs, load)
        if (first := next(pairs, None)) is None:
            return
        pairs = chain([first], pairs)
        lines = self._reducer.run(map(_as_input, pairs), load.counters) if self._reducer else (p["line"] for p in pairs)
        for some in lines:
            yield some.to_frame(TEXT).with_columns(_order=_fields(pl.col(TEXT), 1))

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        return pairs["group"].str.replace_all("\t", ",")

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        for text, (group, line) in zip(self.key_text(pairs), pairs.select("group", "line").iter_rows(), strict=True):
            yield text, excerpt(line[len(group) + 1 :], 80)

    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        def search(first: int, lines: list[str]) -> Iterator[tuple[int, list[tuple[str, str]]]]:
            mapped = self._map_file(block.file, [Block([("\n".join(lines) + "\n").encode()])], Counters())
            kept = [pairs if key is None else pairs.filter(self.key_text(pairs) == key) for pairs in mapped]
            if key is not None and not any(map(len, kept)):
                return
            if len(lines) == 1:
                yield first, [pair for pairs in kept for pair in self.show(pairs)]
            else:
                yield from search(first, lines[: len(lines) // 2])
                yield from search(first + len(lines) // 2, lines[len(lines) // 2 :])

        lines = list(islice(block.lines(), TRACED_LINES if key is None else None))
        return search(0, lines) if lines else iter(())

    def _map_file(self, file: str, blocks: Iterable[Block], counters: Counters) -> Iterator[pl.DataFrame]:
        def text() -> Iterator[bytes]:
            for block in blocks:
                counters[names.MAP_INPUT] += block.data.count(b"\n")
                yield block.data

        return _counted(map(self._pairs, self._mapper.run(text(), counters, file)), counters, names.MAP_OUTPUT)

    def _pairs(self, lines: pl.Series) -> pl.DataFrame:
        line = pl.col("line")
        return lines.to_frame("line").with_columns(
            key=_fields(line, self._key_fields), group=_fields(line, self._partition_fields)
        )


def _fields(line: pl.Expr, count: int) -> pl.Expr:
    """A line's first fields; the whole line if it has no more."""
    if count == 1:
        return line.str.splitn("\t", 2).struct.field("field_0")
    return line.str.split("\t").list.head(count).list.join("\t")


def _as_input(pairs: pl.DataFrame) -> bytes:
    """Hadoop puts a tab after a key that has no value."""
    line = pl.col("line")
    ended = pl.when(line == pl.col("key")).then(line + "\t\n").otherwise(line + "\n")
    return str(pairs.select(ended.str.join("")).item()).encode()


def _counted(pairs: Iterable[pl.DataFrame], counters: Counters, name: names.Name) -> Iterator[pl.DataFrame]:
    for frame in pairs:
        counters[name] += frame.height
        yield frame


def _weighed(pairs: Iterable[pl.DataFrame], load: Load) -> Iterator[pl.DataFrame]:
    last: tuple[str, int] | None = None
    for frame in filter(len, pairs):
        groups = frame["key"].rle().struct.unnest().select("value", pl.col("len").cast(pl.Int64))
        if last and last[0] == groups["value"][0]:
            groups[0, "len"] += last[1]
        elif last:
            groups = pl.concat([pl.DataFrame([last], groups.schema, orient="row"), groups])
        last, whole = groups.row(-1), groups.head(-1)
        load.counters[names.REDUCE_GROUPS] += whole.height
        load.weigh(whole.top_k(HEAVY_KEYS, by="len").iter_rows())
        yield frame
    if last:
        load.counters[names.REDUCE_GROUPS] += 1
        load.weigh([last])
