"""Bytes in any encoding as a stream of valid UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from luigi_mapreduce.budget import KB

SAMPLE, SAMPLE_LINES = 64 * KB, 100
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
NAMES = {"utf-8": "UTF-8", "gb18030": "GBK/GB18030", "cp1252": "Windows-1252"}


class Unreadable(Exception):
    """The text cannot be read past `position`, or past what it has given so far. The caller finds the line."""

    def __init__(self, reason: str, position: int | None = None) -> None:
        super().__init__(reason)
        self.position = position


class Text:
    """Iterate for UTF-8 chunks. The encoding is settled at the first chunk that is not plain ASCII."""

    def __init__(self, chunks: Iterable[bytes], encoding: str = "") -> None:
        self._chunks = iter(chunks)
        self._given = encoding and codecs.lookup(encoding).name.removesuffix("-sig")
        self.encoding = self._given or "utf-8"
        self.mark_size = 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._as_utf8():
            if not self._given and (zero := chunk.find(b"\0")) >= 0:
                yield chunk[:zero]
                raise Unreadable(
                    "a zero byte marks this as a binary or damaged file. "
                    f"Leave it out, or read it as it is with --encoding {self.encoding}."
                )
            yield chunk

    def _as_utf8(self) -> Iterator[bytes]:
        first = True
        for chunk in self._chunks:
            if self._given or not chunk.isascii() or (first and is_wide(chunk)):
                ahead = [chunk, *islice(self._chunks, 1)]
                self.encoding = self._given or _detect(b"".join(ahead), wide=first and is_wide(chunk))
                yield from self._decode(chain(ahead, self._chunks), first)
                return
            first = False
            yield chunk

    def _decode(self, chunks: Iterable[bytes], first: bool) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        for chunk in chain(chunks, [b""]):
            state = decoder.getstate()
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                decoder.setstate(state)
                yield decoder.decode(chunk[: max(0, len(chunk) - len(error.object) + error.start)]).encode()
                raise Unreadable(
                    f"the bytes {error.object[error.start : error.end].hex(' ')} are not {label(self.encoding)}. "
                    "Mend them, or name the file's encoding with --encoding."
                ) from None
            except UnicodeError as error:
                raise Unreadable(f"{error}. Name the file's encoding with --encoding.") from None
            if first and text.startswith("\ufeff"):
                text, self.mark_size = text[1:], len(codecs.BOM_UTF8)
            first = False
            yield text.encode()


def label(encoding: str) -> str:
    return NAMES.get(encoding, encoding.upper())


def is_wide(head: bytes) -> bool:
    """Only UTF-16 text has a zero byte or these marks."""
    return head.startswith(WIDE_MARKS) or b"\0" in head[: 8 * KB]


def _detect(data: bytes, wide: bool) -> str:
    if wide:
        sample, candidates = data[:SAMPLE], ["utf_16", "utf_16_le", "utf_16_be"]
    elif _is_utf8(data):
        return "utf-8"
    else:
        sample = b"\n".join(islice((line for line in data.splitlines() if not line.isascii()), SAMPLE_LINES))
        # All common Chinese letters are two high bytes. Without that, `Léa` would pass for `L閍`.
        candidates = ["gb18030", "cp1252"] if re.search(rb"[\x80-\xff]{2}", sample) else ["cp1252"]
    from charset_normalizer import from_bytes

    match = from_bytes(sample, cp_isolation=candidates, threshold=0.2 if wide else 1).best()
    if match is None:
        raise Unreadable(
            "this is a binary or damaged file, or text in none of UTF-8, UTF-16, GBK and Windows-1252. "
            "Leave it out, or name its encoding with --encoding."
        )
    return codecs.lookup(match.encoding).name


def _is_utf8(data: bytes) -> bool:
    """Also true of UTF-8 with a few damaged bytes, which must be an error and not turn into another encoding."""
    good = data.decode(errors="ignore")
    damaged = len(data) - len(good.encode())
    return data.startswith(codecs.BOM_UTF8) or damaged <= len(good) - len(good.encode("ascii", "ignore"))
