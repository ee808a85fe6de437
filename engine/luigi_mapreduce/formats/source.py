"""One input file, opened: unpacked, decoded, sniffed, and ready to be cut into chunks."""

from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from luigi_mapreduce.formats.base import Format, Sheets
from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.text.containers import buffers, container_of, decompressed
from luigi_mapreduce.formats.text.decoding import DecodedText, label
from luigi_mapreduce.formats.text.records import STRIDE, Records, count_line_ends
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
        self,
        data: Iterable[bytes],
        form: Format,
        read_options: ReadOptions,
        container: str = "",
        sheets: Sheets = (),
    ) -> None:
        self.text = DecodedText(data, read_options.encoding)
        self.records = Records(self.text)
        self.layout: Schema | None = None
        self.skipped_lines = 0
        self._form, self._options = form, read_options
        self._container, self._sheets = container, sheets

    @classmethod
    def open(
        cls, file: IO[bytes], name: str, form: Format, read_options: ReadOptions
    ) -> "OpenedFile":
        """Unpack a file by what its first bytes say that it is."""
        file.seek(0)
        container = container_of(file.read(16), name)
        file.seek(0)
        if container == "workbook":
            from luigi_mapreduce.formats.table.workbook import read_sheets

            table = form if isinstance(form, Table) else None
            sheets, text = read_sheets(file, name, read_options.sheet, table)
            titles = ", ".join(title for _, title in sheets)
            options = read_options._replace(encoding="utf-8")
            return cls(text, form, options, f"sheet {titles}", sheets)
        return cls(
            decompressed(file, container, name) if container else buffers(file),
            form,
            read_options,
            container,
        )

    def sniff(self, name: str) -> None:
        """Settle the layout, and move past all that lies above the data."""
        self._skip(self._options.skip_rows)
        layout = self._form.sniff(self.records, name, self._options, self._sheets)
        self.follow(layout)
        self._skip(layout.top if layout else 0)

    def follow(self, layout: Schema | None) -> None:
        """Read by a layout that is known already."""
        self.layout = layout
        self.records.dialect = layout.dialect if layout else None

    def chunk(self, size: int) -> Iterator[bytes]:
        """The next chunk of about `size` bytes, in parts."""
        if self.layout and self.layout.is_indivisible:
            return iter(lambda: self.records.take(STRIDE), b"")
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
