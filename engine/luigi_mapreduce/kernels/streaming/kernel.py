"""Streaming jobs, whose mapper, combiner and reducer are filters of lines.

Lines may hold any bytes, and Polars can cut only text. So between the filters a line is held as
Latin-1, in which each character stands for one byte and sorts as that byte does.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import attrgetter, itemgetter
from typing import NamedTuple

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.budget import GB, Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.base import Lines
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.text.decoding import RAW
from luigi_mapreduce.formats.text.records import with_line_feeds
from luigi_mapreduce.formats.write.rows import BYTES, TEXT
from luigi_mapreduce.kernels import sorting
from luigi_mapreduce.kernels.base import HOT_KEYS, Kernel, ReduceContext
from luigi_mapreduce.kernels.streaming import key_fields
from luigi_mapreduce.kernels.streaming.contract import Contract, Cut
from luigi_mapreduce.kernels.streaming.programs import Filter, TaskInfo
from luigi_mapreduce.plan import ReadOptions

TRACED_LINES = 5
LARGEST_SPLIT = 1024 * GB
LINE, KEY = pl.col("line"), pl.col("key")


class RawLines(Lines):
    """Lines of the file's own bytes, unless --encoding asks for them in UTF-8."""

    def read_options(self, given: ReadOptions) -> ReadOptions:
        """Decode nothing by default."""
        return given._replace(encoding=given.encoding or RAW)


class Filters(NamedTuple):
    """With no mapper, the input is the pairs. With no reducer, the pairs are the result."""

    mapper: Filter | None
    combiner: Filter | None
    reducer: Filter | None


class StreamingKernel(Kernel):
    """A pair is a reducer's input line, its key and, if there are several, its reducer's number."""

    result_order: Sequence[str] = ()

    def __init__(
        self, filters: Filters, contract: Contract, knows_positions: bool, budget: Budget
    ) -> None:
        super().__init__(RawLines(), budget)
        self.filters, self.contract, self.knows_positions = filters, contract, knows_positions
        self.has_combiner = filters.combiner is not None
        # The default is one, as in Hadoop: a script that keeps a top ten must see every key.
        self._reducers = contract.reducers if filters.reducer and contract.reducers else 1
        self.default_partitions = self._reducers
        self._key_order = (*(f"part {number}" for number in range(len(contract.comparator))), "key")
        self.group_by = ("reducer",) if self._reducers > 1 else ()
        self.shuffle_order = (*self.group_by, *self._key_order) if filters.reducer else ()

    def split_size(self, input_size: int) -> int:
        """Return a size that errs on the large side, since a job asks so to keep files whole."""
        share = input_size // self.contract.mappers if self.contract.mappers else 0
        wanted = min(max(share, self.contract.least_split), LARGEST_SPLIT)
        return max(super().split_size(input_size), 2 << wanted.bit_length())

    def bucket(self, buckets: int) -> pl.Expr:
        """Spread Hadoop's partitions over the buckets, in their order."""
        if self._reducers == 1:
            return super().bucket(buckets)
        return (pl.col("reducer").cast(pl.UInt64) * buckets // self._reducers).cast(pl.UInt32)

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Run a mapper on each file, and one combiner on all that they print."""
        counters = context.counters
        blocks = iter(blocks)
        # A mapper runs even on no input.
        first = next(blocks, None) or Block([])
        files = groupby(chain([first], blocks), attrgetter("file"))
        pairs: Iterator[pl.DataFrame] = chain.from_iterable(
            self._map_file(each, counters) for _, each in files
        )
        if self.filters.combiner:
            pairs = self._combine(
                self.filters.combiner, pairs, counters, TaskInfo(True, first.part.number)
            )
        return frames.batches(_counted(pairs, counters, names.REDUCE_INPUT), self.budget.groups)

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Run a reducer on each of Hadoop's partitions that has any pairs."""
        if self.filters.reducer is None:
            yield from (as_rows(joined(frame["line"])) for frame in pairs if frame.height)
            return
        for number, own in groupby(self._by_reducer(_weighed(pairs, load)), itemgetter(0)):
            yield from self._reduce(
                self.filters.reducer,
                map(itemgetter(1), own),
                load.counters,
                TaskInfo(False, number),
            )

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        """Return the fields that choose the reducer, with commas between."""
        group = KEY
        if self.contract.partitioner:
            group = (
                self.contract.partitioner[0].of(KEY, self.contract.field_separator).fill_null("")
            )
        return pl.Series(list(map(_key_text, pairs.select(group).to_series())), dtype=pl.String)

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Yield the fields that choose the reducer, and the rest of the line."""
        for text, line in zip(self.key_text(pairs), map(_readable, pairs["line"]), strict=True):
            yield text, excerpt(line[len(text) + 1 :], 80)

    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        """Run the mapper on halves down to one line, since it cannot say which line made what."""

        def search(first: int, lines: list[bytes]) -> Iterator[tuple[int, list[tuple[str, str]]]]:
            mapped = self._map_file(iter([Block([b"".join(lines)], file=block.file)]), Counters())
            kept = [
                pairs if key is None else pairs.filter(self.key_text(pairs) == key)
                for pairs in mapped
            ]
            if key is not None and not any(map(len, kept)):
                return
            if len(lines) == 1:
                yield first, [pair for pairs in kept for pair in self.show(pairs)]
            else:
                yield from search(first, lines[: len(lines) // 2])
                yield from search(first + len(lines) // 2, lines[len(lines) // 2 :])

        lines = list(
            islice(block.data.splitlines(keepends=True), TRACED_LINES if key is None else None)
        )
        return search(0, lines) if lines else iter(())

    def _map_file(self, blocks: Iterator[Block], counters: Counters) -> Iterator[pl.DataFrame]:
        first = next(blocks)

        def data() -> Iterator[bytes]:
            for block in chain([first], blocks):
                counters[names.MAP_INPUT] += block.data.count(b"\n")
                yield self._input(block)

        task = TaskInfo(True, first.part.number, first.file, first.part.start, first.part.length)
        printed = self.filters.mapper.run(data(), counters, task) if self.filters.mapper else data()
        pairs = (self._pairs(chunk, self.contract.map_output) for chunk in printed if chunk)
        return _counted(pairs, counters, names.MAP_OUTPUT)

    def _combine(
        self, combiner: Filter, pairs: Iterable[pl.DataFrame], counters: Counters, task: TaskInfo
    ) -> Iterator[pl.DataFrame]:
        batches = frames.batches(_counted(pairs, counters, names.COMBINE_INPUT), self.budget.groups)
        # A job with a combiner has keys that repeat, and sorting keys is quicker than lines.
        keys = (
            batch.group_by(self._key_order).agg(lines=self._input_line().str.join("\n"))
            for batch in batches
        )
        ordered = sorting.sort(keys, self._key_order, self.budget, counters)
        if (first := next(ordered, None)) is None:
            return
        # It gets and prints lines as a reducer does, but its keys are as long as the mapper's.
        cut = self.contract.reduce_output
        if cut.separator == self.contract.map_output.separator:
            cut = self.contract.map_output
        printed = combiner.run(
            (joined(each["lines"]) for each in chain([first], ordered)), counters, task
        )
        yield from _counted(
            (self._pairs(chunk, cut) for chunk in printed), counters, names.COMBINE_OUTPUT
        )

    def _by_reducer(self, pairs: Iterable[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
        for frame in pairs:
            if self._reducers == 1:
                yield 0, frame
            else:
                yield from ((part["reducer"][0], part) for part in frame.partition_by("reducer"))

    def _reduce(
        self, reducer: Filter, pairs: Iterator[pl.DataFrame], counters: Counters, task: TaskInfo
    ) -> Iterator[pl.DataFrame]:
        first, contract = next(pairs), self.contract
        fields = contract.map_output.fields
        has_no_values = fields > 1 and first["line"][0] == first["key"][0]
        for chunk in reducer.run(map(self._as_input, chain([first], pairs)), counters, task):
            lines = self._lines(chunk).select(
                _cut(contract.reduce_output, contract.output_separator)[1]
            )
            if has_no_values:
                # Drop the tab that stood for a missing value, if the reducer has passed it on.
                is_key = LINE.str.count_matches("\t", literal=True) == fields
                lines = lines.select(
                    line=pl.when(is_key).then(LINE.str.strip_suffix("\t")).otherwise(LINE)
                )
            yield as_rows(joined(lines["line"]))

    def _pairs(self, printed: bytes, cut: Cut) -> pl.DataFrame:
        contract = self.contract
        is_last = not (self.filters.combiner or self.filters.reducer)
        pairs = self._lines(printed).select(
            _cut(cut, contract.output_separator if is_last else contract.reduce_input_separator)
        )
        parts = key_fields.sort_keys(pairs["key"], contract.comparator, contract.field_separator)
        pairs = pairs.with_columns(
            part.alias(name) for part, name in zip(parts, self._key_order, strict=False)
        )
        if self._reducers == 1:
            return pairs
        return pairs.with_columns(
            reducer=key_fields.partitions(
                pairs["key"], contract.partitioner, contract.field_separator, self._reducers
            )
        )

    def _input(self, block: Block) -> bytes:
        return block.data

    def _lines(self, printed: bytes) -> pl.DataFrame:
        """Hadoop ends a line at a CR too."""
        return split_lines(with_line_feeds(printed))

    def _input_line(self) -> pl.Expr:
        """Hadoop puts the separator after a key that has no value."""
        return (
            pl.when(LINE.eq(KEY)).then(LINE + self.contract.reduce_input_separator).otherwise(LINE)
        )

    def _as_input(self, pairs: pl.DataFrame) -> bytes:
        return joined(pairs.select(self._input_line()).to_series())


def split_lines(data: bytes) -> pl.DataFrame:
    """Return the column `line`, from bytes in which only LF ends a line."""
    text = pl.Series("line", [data.removesuffix(b"\n").decode("latin-1")])
    return text.str.split("\n")[0].to_frame("line")  # type: ignore[no-any-return]


def as_rows(data: bytes) -> pl.DataFrame:
    """Return result rows that are written as exactly these lines."""
    data = data.removesuffix(b"\n")
    try:
        return pl.Series([data.decode()]).str.split("\n")[0].to_frame(TEXT)  # type: ignore[no-any-return]
    except UnicodeDecodeError:
        return pl.DataFrame(
            {TEXT: data.decode(errors="backslashreplace").split("\n"), BYTES: data.split(b"\n")}
        )


def joined(lines: pl.Series) -> bytes:
    """Return the bytes of the lines, each with its line end."""
    return (str(lines.str.join("\n").item()) + "\n").encode("latin-1")


def _cut(cut: Cut, between: str) -> tuple[pl.Expr, pl.Expr]:
    """Return a line's key, and the line with `between` after the key. A short line is all key."""
    fields = LINE.str.splitn(cut.separator, cut.fields + 1).struct
    key = fields[0]
    if cut.fields > 1:
        key = pl.concat_str(
            [fields[at] for at in range(cut.fields)], separator=cut.separator, ignore_nulls=True
        )
    line = LINE
    if between != cut.separator:
        line = pl.concat_str(key, fields[cut.fields], separator=between, ignore_nulls=True)
    return key.alias("key"), line.alias("line")


def _readable(text: str) -> str:
    return text.encode("latin-1").decode(errors="backslashreplace")


def _key_text(key: str) -> str:
    return _readable(key).replace("\t", ",")


def _counted(
    pairs: Iterable[pl.DataFrame], counters: Counters, name: names.Name
) -> Iterator[pl.DataFrame]:
    for frame in filter(len, pairs):
        counters[name] += frame.height
        yield frame


def _weighed(pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
    """Count the keys, and note those with the most values."""
    last: tuple[str, int] | None = None
    for frame in filter(len, pairs):
        groups = frame["key"].rle().struct.unnest().select("value", pl.col("len").cast(pl.Int64))
        if last and last[0] == groups["value"][0]:
            groups[0, "len"] += last[1]
        elif last:
            groups = pl.concat([pl.DataFrame([last], groups.schema, orient="row"), groups])
        last, whole = groups.row(-1), groups.head(-1)
        load.counters[names.REDUCE_GROUPS] += whole.height
        load.weigh(
            (_readable(key), size) for key, size in whole.top_k(HOT_KEYS, by="len").iter_rows()
        )
        yield frame
    if last:
        load.counters[names.REDUCE_GROUPS] += 1
        load.weigh([(_readable(last[0]), last[1])])
