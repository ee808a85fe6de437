"""Reading a file where it lies on HDFS, through Hadoop's line reader. What that would garble is refused by name."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Format, Hints
from luigi_mapreduce.formats.block import Block
from luigi_mapreduce.formats.containers import container_of
from luigi_mapreduce.formats.records import count_line_ends, with_line_feeds
from luigi_mapreduce.formats.source import Reading, Source
from luigi_mapreduce.formats.text import Unreadable, is_wide
from luigi_mapreduce.hadoop.client import Hadoop, failed, literal
from luigi_mapreduce.hadoop.remote import RemoteFile, name_of
from luigi_mapreduce.hadoop.wire import InPlace

UNPACKED_BY_HADOOP = (".gz", ".bz2", ".deflate")
REFUSED_SUFFIXES = {".xz": "xz", ".zst": "zstd", ".xlsx": "a workbook", ".xls": "a workbook"}
HEAD = 2 * MB


def check_name(path: str, hints: Hints) -> None:
    for suffix, kind in REFUSED_SUFFIXES.items():
        if path.endswith(suffix):
            raise _refusal(path, kind)
    if "\n".encode(hints.encoding or "utf-8")[-2:] not in (b"\n", b"\xbf\n"):
        raise _refusal(path, hints.encoding)
    if name_of(path).startswith(("_", ".")):
        raise RunError(f"Hadoop skips {path} for the first character of its name. Rename it.")


def survey(hadoop: Hadoop, file: RemoteFile, form: Format, hints: Hints) -> tuple[Reading, int]:
    """How a file is read, from its head alone, and the size of what lies above its data."""
    verb = "-text" if file.path.endswith(UNPACKED_BY_HADOOP) else "-cat"
    with hadoop.start("hadoop", "fs", *hadoop.defines(), verb, literal(file.path)) as process:
        assert process.stdout and process.stderr
        with closing(process.stdout):
            head = process.stdout.read(HEAD)
        if len(head) == HEAD:
            process.kill()
            head = head[: max(map(head.rfind, (b"\n", b"\r", b" "))) + 1]
        elif (complaints := process.stderr.read()) is not None and process.wait():
            raise failed(f"Cannot read {file.path}", complaints.decode(errors="replace").splitlines())
    source = Source(_checked(file.path, [head]), form, hints)
    try:
        source.survey(file.path)
        above = source.records.position
        source.records.peek(HEAD)
    except Unreadable as error:
        raise RunError(f"{file.path}: {error}") from None
    return source.reading(), above


class PartReader:
    """One mapper's share of a file, as blocks."""

    def __init__(self, file: InPlace, start: int, length: int, form: Format, hints: Hints) -> None:
        self._file, self._start, self._form, self._hints = file, start, form, hints
        self._is_whole = start == 0 and length >= file.size
        self.first_lines: list[int] = []

    def blocks(self, data: Iterable[bytes], size: int) -> Iterator[Block]:
        path, reading = self._file.path, self._file.reading
        data = _checked(path, data) if self._start == 0 else data
        try:
            if self._is_whole or reading is None:
                source = Source(data, self._form, self._hints)
                source.survey(path)
                lines = source.skipped_lines
            else:
                source = Source(data, self._form, self._hints._replace(encoding=reading.encoding))
                lines = reading.skipped_lines if self._start == 0 else 0
                for _ in range(lines):
                    source.records.take()
                source.follow(reading.layout)
            while source.has_more():
                text = with_line_feeds(b"".join(source.piece(size)))
                if (
                    source.layout
                    and not self._is_whole
                    and source.layout.dialect.next_long_quote(text, 0, len(text)) < len(text)
                ):
                    raise RunError(
                        f"{path} has quoted line breaks, at which Hadoop may cut a record in two. "
                        f"Give it one mapper with --split-size {self._file.size}, or read it from a local path."
                    )
                self.first_lines.append(lines)
                yield Block([text], source.layout, path, len(self.first_lines) - 1)
                lines += count_line_ends([text])
        except Unreadable as error:
            raise RunError(f"{path}, in the part from byte {self._start}: {error}") from None


def _checked(path: str, data: Iterable[bytes]) -> Iterator[bytes]:
    data = iter(data)
    head = next(data, b"")
    if container := container_of(head):
        misnamed = container in ("gzip", "bzip2")
        raise _refusal(path, f"{container} without its usual suffix" if misnamed else container)
    if is_wide(head):
        raise _refusal(path, "UTF-16 or binary")
    return chain([head], data)


def _refusal(path: str, kind: str) -> RunError:
    return RunError(f"{path} is {kind}, which Hadoop's line reader would garble. Read it from a local path.")
