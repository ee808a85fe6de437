"""What a job takes a record to be."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, chain
from typing import Any

import msgspec
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import KB
from luigi_mapreduce.counters import MAP_INPUT, Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext, Schema, read_lines
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock
from luigi_mapreduce.formats.text.records import Records
from luigi_mapreduce.formats.write.result_types import converted
from luigi_mapreduce.formats.write.rows import typed_frame, typed_rows
from luigi_mapreduce.plan import ReadOptions

INDEX_STEP = 1 << 18
JSON_AT_ONCE = 16 * KB
DEEPEST_JSON = 128
SHORTEST_TOO_DEEP = 2 * DEEPEST_JSON
LACKING = "JSON lines without the field"
TOO_DEEP = f"JSON nested more than {DEEPEST_JSON} levels deep"
SURROGATE = r"\\u[dD][89a-fA-F]"
# Escaped backslashes and whole pairs. With these gone, a surrogate is half a pair.
WHOLE_ESCAPES = r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F].."
DOUBTFUL_JSON = pl.col("line").str.replace_all(WHOLE_ESCAPES, "").str.contains(SURROGATE) | (
    pl.col("line").str.count_matches(r"[\[{]") > DEEPEST_JSON
)


Sheets = Sequence[tuple[int, str]]
"""The first line and the name of each sheet, where a workbook is read as one text."""


class Format(ABC):
    """Parses blocks into a frame for a frame job, or into records for a record job."""

    is_whole_file = False
    """Whether a file is never cut or parsed: its one record is a hash of its content."""

    @property
    def keeps_types(self) -> bool:
        """Whether the rows of a typed file, such as Parquet, are handed on as they are."""
        return False

    @property
    def reads_folders(self) -> bool:
        """Whether `key=value` folders give columns to a text file, as they do to a typed file."""
        return self.keeps_types

    def read_options(self, given: ReadOptions) -> ReadOptions:
        """Return the options by which files are read, given those that the user chose."""
        return given

    def sniff(
        self, records: Records, name: str, read_options: ReadOptions, sheets: Sheets
    ) -> Schema | None:
        """Work out from its first records how a text is read. `sheets` are a workbook's."""
        return None

    def review(self, layout: Schema | None, tail: bytes, name: str) -> Schema | None:
        """Return the final schema of a text, given its last bytes."""
        return layout

    def sniff_frame(self, rows: pl.LazyFrame, name: str) -> Schema | None:
        """Work out how a typed file is read. Only what is collected from `rows` is fetched."""
        raise RunError(
            f"{name} is a table of typed columns, not text. "
            "Read it with a job whose input_format is Table()."
        )

    def describe(self, layout: Schema | None) -> str:
        """How a file is read, for the summary."""
        return ""

    def headings(self, layouts: Iterable[Schema | None]) -> Mapping[str, str]:
        """What the input calls the job's columns, for a workbook's first row."""
        return {}

    def notes(self, layouts: Iterable[Schema | None]) -> list[str]:
        """Lines for the summary, on how the files were read."""
        return []

    def counter_notes(self, counters: Counters) -> list[str]:
        """Lines for the summary, on what the whole job's counters show of the input."""
        return []

    @abstractmethod
    def frame(self, block: Block, context: MapContext) -> pl.DataFrame:
        """A block's rows, with LINE_INDEX."""

    @abstractmethod
    def records(self, block: Block, context: MapContext) -> Iterable[tuple[int, Any]]:
        """A block's records, each after the index of its line."""

    def rows(self, block: Block, context: MapContext) -> pl.DataFrame:
        """A row for each record, which a frame job may slice and filter before it calls `lazy`."""
        if self.keeps_types and isinstance(block, TypedBlock):
            return _indexes(-(-block.height // INDEX_STEP)).head(block.height).to_frame(LINE_INDEX)
        return self.frame(block, context)

    def lazy(self, rows: pl.DataFrame, block: Block) -> pl.LazyFrame:
        """Some of `rows` as a mapper gets them."""
        if self.keeps_types and isinstance(block, TypedBlock):
            return block.scan(rows[LINE_INDEX])
        return rows.lazy().drop(LINE_INDEX)


class Lines(Format):
    """Reads each line as text, without its line end. A frame job gets the column `line`."""

    def frame(self, block: Block, context: MapContext) -> pl.DataFrame:
        """The column `line`."""
        return read_lines(block.data).to_frame("line").with_row_index(LINE_INDEX)

    def records(self, block: Block, context: MapContext) -> Iterable[tuple[int, str]]:
        """Each line, blank ones too."""
        return enumerate(block.lines())


class JsonLines(Format):
    """Reads one JSON value from each line.

    A record job's mapper gets the decoded value. A frame job names the fields that it wants, with
    their Polars types, as in `JsonLines(user=pl.String, cents=pl.Int64)`.
    """

    def __init__(self, **schema: Any) -> None:
        self.schema = schema

    @property
    def reads_folders(self) -> bool:
        """Only for the fields that a frame job names."""
        return bool(self.schema)

    def frame(self, block: Block, context: MapContext) -> pl.DataFrame:
        """The named fields. Blank lines are skipped."""
        if not self.schema:
            raise RunError(
                "A frame job must name its fields, "
                "as in JsonLines(user=pl.String, amount=pl.Int64)."
            )
        lines = Lines().frame(block, context).filter(pl.col("line").str.strip_chars() != "")
        # Polars reads half a surrogate pair as a zero byte, and deep nesting overflows its stack.
        faults = {
            index: fault
            for index, line in lines.filter(DOUBTFUL_JSON).iter_rows()
            if (fault := _fault(line))
        }
        for index, fault in faults.items():
            context.reject(block.place(index), fault, block.text(index))
        rows = self._decode(
            lines.filter(~pl.col(LINE_INDEX).is_in(list(faults))) if faults else lines,
            block,
            context,
        )
        for name in block.folders.keys() & self.schema.keys():
            value = converted(pl.Series(name, [block.folders[name]], pl.String), self.schema[name])
            rows = rows.with_columns(rows[name].fill_null(value))
        for name, count in _null_counts(rows):
            context.counters[LACKING, name] += count
        return rows

    def counter_notes(self, counters: Counters) -> list[str]:
        """Name each field that no line has, since it is most likely misspelt."""
        return [
            f"No line of the input has a value for the field {name!r}, so it is null in every row. "
            "Check its name in JsonLines(...)."
            for (group, name), count in sorted(counters.items())
            if group == LACKING and count >= counters[MAP_INPUT]
        ]

    def records(self, block: Block, context: MapContext) -> Iterable[tuple[int, Any]]:
        """Each value as Python objects. Blank lines are skipped."""
        return chain.from_iterable(self._batches(block, context))

    def _batches(self, block: Block, context: MapContext) -> Iterator[Iterable[tuple[int, Any]]]:
        """Decode some lines at once, which is quicker, unless one of them needs a closer look."""
        decode = msgspec.json.Decoder().decode
        first = 0
        for lines in iter(partial(io.BytesIO(block.data).readlines, JSON_AT_ONCE), []):
            batch = self._one_by_one(enumerate(lines, first), block, context)
            if not _may_be_too_deep(lines):
                with suppress(msgspec.DecodeError):
                    batch = enumerate(list(map(decode, lines)), first)
            yield batch
            first += len(lines)

    def _one_by_one(
        self, lines: Iterable[tuple[int, bytes]], block: Block, context: MapContext
    ) -> Iterator[tuple[int, Any]]:
        for index, data in lines:
            line = data.decode().removesuffix("\n")
            if len(line) > SHORTEST_TOO_DEEP and _is_too_deep(line):
                context.reject(block.place(index), TOO_DEEP, line)
                continue
            try:
                yield index, msgspec.json.decode(line)
            except msgspec.DecodeError as error:
                if line.strip():
                    context.reject(block.place(index), _fault(line) or str(error), line)

    def _decode(self, lines: pl.DataFrame, block: Block, context: MapContext) -> pl.DataFrame:
        if lines.is_empty():
            return pl.DataFrame(schema={**self.schema, LINE_INDEX: pl.UInt32})
        try:
            text = io.StringIO(" " + lines["line"].str.join("\n").item())
            return pl.read_ndjson(text, schema=self.schema).with_columns(lines[LINE_INDEX])
        except pl.exceptions.PolarsError as error:
            # Polars does not say which line is at fault, so halve until one is left.
            if lines.height > 1:
                return frames.joined(
                    self._decode(half, block, context)
                    for half in lines.iter_slices(-(-len(lines) // 2))
                )
            index, line = lines.row(0)
            context.reject(block.place(index), str(error).splitlines()[0], line)
            return self._decode(lines.clear(), block, context)


class TypedRows(Format):
    """The rows of an upstream job, with the types that it gave them.

    `columns` names the fields of a record job's rows. Those of a frame job have their own names.
    """

    def __init__(self, columns: tuple[str, ...] = ()) -> None:
        self.columns = columns

    def frame(self, block: Block, context: MapContext) -> pl.DataFrame:
        """Return the stored frames as one."""
        parts = [typed_frame(frame, self.columns) for frame in self.stored_frames(block)]
        return frames.joined(parts).with_row_index(LINE_INDEX) if parts else pl.DataFrame()

    def records(self, block: Block, context: MapContext) -> Iterable[tuple[int, tuple[Any, ...]]]:
        """Yield each row as a tuple, after the index of its frame."""
        for index, frame in enumerate(self.stored_frames(block)):
            yield from ((index, row) for row in typed_rows(frame))

    def stored_frames(self, block: Block) -> Iterator[pl.DataFrame]:
        """Yield the frames as the upstream job stored them. Each is one line."""
        return filter(len, map(frames.from_line, block.data.splitlines()))

    def no_rows(self, block: Block) -> pl.DataFrame:
        """Return the columns of an empty result, which has none if its job never knew them."""
        stored = list(map(frames.from_line, block.data.splitlines()))
        return (
            typed_frame(frames.joined(stored), self.columns).with_row_index(LINE_INDEX)
            if stored
            else pl.DataFrame()
        )


def _null_counts(columns: Iterable[pl.Series], prefix: str = "") -> Iterator[tuple[str, int]]:
    """Yield each field that has nulls, with their count. An inner one is named as `user.id`."""
    for column in columns:
        if column.has_nulls():
            yield prefix + column.name, column.null_count()
        if column.dtype == pl.Struct:
            yield from _null_counts(column.struct.unnest(), f"{prefix}{column.name}.")


def _fault(line: str) -> str | None:
    if re.search(SURROGATE, re.sub(WHOLE_ESCAPES, "", line)):
        return "half a surrogate pair, which is no character"
    return TOO_DEEP if _is_too_deep(line) else None


def _may_be_too_deep(lines: list[bytes]) -> bool:
    if max(map(len, lines)) <= SHORTEST_TOO_DEEP:
        return False
    return any(line.count(b"[") + line.count(b"{") > DEEPEST_JSON for line in lines)


def _is_too_deep(line: str) -> bool:
    if line.count("[") + line.count("{") <= DEEPEST_JSON:
        return False
    brackets = re.sub(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]+', "", line)
    return max(accumulate(1 if each in "[{" else -1 for each in brackets), default=0) > DEEPEST_JSON


@lru_cache(maxsize=1)
def _indexes(steps: int) -> pl.Series:
    """Blocks of about one height share these, since a long column is slow to allocate."""
    return pl.int_range(steps * INDEX_STEP, dtype=pl.UInt32, eager=True)
