"""One input file, opened: unpacked, decoded, sniffed, and ready to be cut into chunks."""

from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.text.containers import buffers, container_of, decompressed
from luigi_mapreduce.formats.text.decoding import DecodedText, label
from luigi_mapreduce.formats.text.records import Records, count_line_ends
from luigi_mapreduce.plan import ReadOptions


class Reading(msgspec.Struct, frozen=True):
    """How a file is read. Split works it out once, and every mapper follows it."""

    container: str
    encoding: str
    layout: Schema | None
    skipped_lines: int

    def describe(self, form: Format) -> str:
        """For the summary."""
        encoding = "" if self.container.startswith("sheet") else label(self.encoding)
        skipped = f"data from line {self.skipped_lines + 1}" if self.skipped_lines else ""
        return "; ".join(
            filter(None, [self.container, encoding, form.describe(self.layout), skipped])
        )


class OpenedFile:
    """A text or a workbook, as records in UTF-8."""

    def __init__(
        self, data: Iterable[bytes], form: Format, read_options: ReadOptions, container: str = ""
    ) -> None:
        self.text = DecodedText(data, read_options.encoding)
        self.records = Records(self.text)
        self.layout: Schema | None = None
        self.skipped_lines = 0
        self._form, self._hints, self._container = form, read_options, container

    @classmethod
    def open(
        cls, file: IO[bytes], name: str, form: Format, read_options: ReadOptions
    ) -> "OpenedFile":
        """Unpack a file by what its first bytes say that it is."""
        file.seek(0)
        container = container_of(file.read(16))
        file.seek(0)
        if container == "workbook":
            from luigi_mapreduce.formats.table.workbook import read_sheet

            sheet, rows = read_sheet(
                file, name, read_options.sheet, form if isinstance(form, Table) else None
            )
            return cls(rows, form, read_options._replace(encoding="utf-8"), f"sheet {sheet}")
        return cls(
            decompressed(file, container, name) if container else buffers(file),
            form,
            read_options,
            container,
        )

    def sniff(self, name: str) -> None:
        """Settle the layout, and move past all that lies above the data."""
        self._skip(self._hints.skip_rows)
        layout, above = self._form.sniff(
            self.records, name, self._hints, self._container.startswith("sheet")
        )
        self.follow(layout)
        self._skip(above)

    def follow(self, layout: Schema | None) -> None:
        """Read by a layout that is known already."""
        self.layout = layout
        self.records.dialect = layout.dialect if layout else None

    def chunk(self, size: int) -> Iterator[bytes]:
        """The next chunk of about `size` bytes, in parts."""
        return self.records.chunk(size)

    def finish(self, name: str) -> None:
        """Once the last chunk is taken, let the format see the file's end."""
        self.layout = self._form.review(self.layout, self.records.tail, name)

    def has_more(self) -> bool:
        """Whether a chunk is left."""
        return bool(self.records.peek(1))

    @property
    def is_verbatim(self) -> bool:
        """Whether the text so far is the file's own bytes, which then need no copy."""
        return not self._container and self.text.encoding == "utf-8"

    def reading(self) -> Reading:
        """What a mapper needs to read the same file."""
        return Reading(self._container, self.text.encoding, self.layout, self.skipped_lines)

    def _skip(self, count: int) -> None:
        while count and (record := self.records.take()):
            self.skipped_lines += count_line_ends([record])
            count -= 1
