"""Cutting a stream of text at record ends."""

from collections.abc import Iterable, Iterator

import xxhash

from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.formats.text.decoding import Unreadable
from luigi_mapreduce.formats.text.dialect import QUOTED, Dialect

LONGEST_RECORD = 256 * MB
STRIDE = 256 * KB
WINDOW = 32 * KB
SNIFFED = 4 * MB
"""A sniff seldom reads further into a file than this."""
TAIL = 8 * KB


class Records:
    """Hands out whole records. With a dialect, a line break within quotes ends none."""

    def __init__(self, buffers: Iterable[bytes]) -> None:
        self.dialect: Dialect | None = None
        self.position = 0
        self.tail = b""
        """The last bytes that were read, which may start within a record."""
        self._chunks = iter(buffers)
        self._data = b""
        self._at = 0
        self.has_ended = False

    def take(self, size: int = 1) -> bytes:
        """The fewest records that come to `size` bytes, or all that are left."""
        while (end := self._record_end(self._at + size - 1)) is None:
            self._read_more(limit=LONGEST_RECORD + size + 1)
        taken, self._at = self._data[self._at : end], end
        self.position += len(taken)
        return taken

    def peek(self, size: int) -> bytes:
        """What `take` would give, which is left to be taken."""
        taken = self.take(size)
        self._give_back(len(taken))
        return taken

    def chunk(self, size: int) -> Iterator[bytes]:
        """The next chunk of about `size` bytes, in parts.

        It ends after the record with the lowest hash in a window, so an edit that shifts the text
        leaves the later chunks as they were.
        """
        window = min(WINDOW, size // 4 + 1)
        window_start = self.position + size - window
        while self.position < window_start and (
            part := self.take(min(STRIDE, window_start - self.position))
        ):
            yield part
        if len(ahead := self.peek(window + 1)) <= window:
            yield self.take(window)
            return
        if self.position < window_start + window:
            yield self.take(_best_cut(ahead))

    def _give_back(self, size: int) -> None:
        self._at -= size
        self.position -= size

    def _record_end(self, index: int) -> int | None:
        """The end of the record that holds `index`, or None if that takes more data to tell."""
        end = self._line_end(index)
        at = self._at
        while (
            self.dialect
            and end is not None
            and (at := self.dialect.next_long_quote(self._data, at, end)) < end
        ):
            cell = QUOTED.match(self._data, at)
            if not self.has_ended and (cell is None or self._line_end(cell.end()) is None):
                return None
            if cell and self.dialect.closes_cell(self._data, cell.end()):
                at, end = cell.end(), max(end, self._line_end(cell.end()) or 0)
            else:
                at += 1
        return end

    def _line_end(self, index: int) -> int | None:
        data = self._data
        feed = data.find(b"\n", index, index + WINDOW)
        if feed < 0 and data.find(b"\r", index, index + WINDOW) < 0:
            feed = data.find(b"\n", index)
        # A CR at the very end may be half of a CRLF.
        carriage = data.find(b"\r", index, max(0, (feed if feed >= 0 else len(data)) - 1))
        if carriage >= 0:
            return carriage + 1 + data.startswith(b"\n", carriage + 1)
        return feed + 1 if feed >= 0 else len(data) if self.has_ended else None

    def _read_more(self, limit: int) -> None:
        held = len(self._data) - self._at
        if held > limit:
            raise Unreadable(
                f"this record is longer than the limit of {LONGEST_RECORD // MB} MB. "
                "Break it into lines, or close the quote that opens here.",
                self.position
                + max(0, self._data.rfind(b"\n", self._at, self._at + STRIDE) + 1 - self._at),
            )
        parts, total = [self._data[self._at :]], held
        # Doubling keeps the time for a long record linear.
        while total <= min(2 * held, limit) and not self.has_ended:
            buffer = next(self._chunks, None)
            self.has_ended = buffer is None
            parts.append(buffer or b"")
            total += len(parts[-1])
            self.tail = (self.tail + parts[-1][-TAIL:])[-TAIL:]
        self._data, self._at = b"".join(parts), 0


def _best_cut(window: bytes) -> int:
    best, cut, end, previous = 1 << 64, 0, 0, b""
    for line in window.splitlines(keepends=True):
        end += len(line)
        if (digest := xxhash.xxh3_64_intdigest(previous + line)) < best:
            best, cut = digest, end
        previous = line
    return cut


def with_line_feeds(data: bytes) -> bytes:
    """Every line ended by LF, the last too."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") or not data else data + b"\n"


def count_line_ends(buffers: Iterable[bytes]) -> int:
    """LF, CRLF and CR each count once."""
    count, after_carriage = 0, False
    for buffer in filter(None, buffers):
        count += buffer.count(b"\n") - (after_carriage and buffer.startswith(b"\n"))
        if b"\r" in buffer:
            count += buffer.count(b"\r") - buffer.count(b"\r\n")
        after_carriage = buffer.endswith(b"\r")
    return count
