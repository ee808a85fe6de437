"""Bytes in any encoding as a stream of UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from luigi_mapreduce.budget import KB, MB

RAW = "raw"
"""Stands for an encoding, to have the bytes as they are, but for UTF-8's byte order mark."""
# An encoding is told from this many lines that are not ASCII, which are looked for this far.
SAMPLE_LINES, LOOKAHEAD = 100, 16 * MB
# With fewer bytes beyond ASCII than this, the detector is believed only if it agrees with one of
# the encodings in which Excel saves CSV in China and in the West.
ENOUGH_BYTES, USUAL_ENCODINGS = 24, ("gb18030", "cp1252")
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
NAMES = {"gb18030": "GBK/GB18030", "cp932": "Shift JIS", "cp949": "EUC-KR", "big5hkscs": "Big5"}
# The detector uses the web's names, which cover more than Python's codecs of the same names.
CODECS = {"shift_jis": "cp932", "euc-kr": "cp949", "big5": "big5hkscs", "windows-874": "cp874"}


class Unreadable(Exception):
    """The text cannot be read past `position`, or what it has given. The caller finds the line."""

    def __init__(self, reason: str, position: int | None = None) -> None:
        super().__init__(reason)
        self.position = position


class DecodedText:
    """Iterate for UTF-8 buffers. The encoding is settled at the first that is not plain ASCII.

    A file in UTF-8 is passed on unchecked: `Block.screen` makes bad records of its damaged lines.
    """

    def __init__(self, buffers: Iterable[bytes], encoding: str = "") -> None:
        self._chunks = iter(buffers)
        self._given = (
            encoding if encoding in ("", RAW) else codecs.lookup(encoding).name.removesuffix("-sig")
        )
        self.encoding = "utf-8" if self._given in ("", RAW) else self._given
        self.mark_size = 0

    def __iter__(self) -> Iterator[bytes]:
        for buffer in self._as_utf8():
            if not self._given and (zero := buffer.find(b"\0")) >= 0:
                yield buffer[:zero]
                raise Unreadable(
                    "a zero byte marks this as a binary or damaged file. "
                    f"Leave it out, or read it as it is with --encoding {self.encoding}."
                )
            yield buffer

    def _as_utf8(self) -> Iterator[bytes]:
        is_first = True
        for buffer in self._chunks:
            if self._given or not buffer.isascii() or (is_first and is_wide(buffer)):
                break
            is_first = False
            yield buffer
        else:
            return
        ahead = [buffer]
        if not self._given and is_first and is_wide(buffer):
            self.encoding = _wide_encoding(buffer)
        elif not self._given and not buffer.startswith(codecs.BOM_UTF8):
            lines = list(islice(self._lines_beyond_ascii(ahead), SAMPLE_LINES))
            try:
                self.encoding = detect(lines)
            except Unreadable:
                yield re.split(rb"[\x80-\xff]", buffer, maxsplit=1)[0]  # For the line's number.
                raise
        if self.encoding != "utf-8":
            yield from self._decode(chain(ahead, self._chunks), is_first)
            return
        if is_first and buffer.startswith(codecs.BOM_UTF8):
            self.mark_size = len(codecs.BOM_UTF8)
        yield ahead.pop(0)[self.mark_size :]
        yield from chain(ahead, self._chunks)

    def _lines_beyond_ascii(self, ahead: list[bytes]) -> Iterator[bytes]:
        """Yield the lines that tell the encoding. What is read to find them is added to `ahead`."""
        rest, buffer = b"", ahead[0]
        while buffer:
            if not (text := rest + buffer).isascii():
                *lines, rest = text.splitlines(keepends=True)
                yield from (line for line in lines if not line.isascii())
            rest = b"" if text.isascii() else rest
            if sum(map(len, ahead)) > LOOKAHEAD:
                break
            ahead.append(buffer := next(self._chunks, b""))
        yield from [] if rest.isascii() else [rest]

    def _decode(self, buffers: Iterable[bytes], is_first: bool) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        for buffer in chain(filter(None, buffers), [b""]):
            state = decoder.getstate()
            try:
                text = decoder.decode(buffer, final=not buffer)
            except UnicodeDecodeError as error:
                decoder.setstate(state)
                yield decoder.decode(
                    buffer[: max(0, len(buffer) - len(error.object) + error.start)]
                ).encode()
                raise Unreadable(
                    f"{damage(error, self.encoding)}. Fix them, or name another --encoding."
                ) from None
            except UnicodeError as error:
                raise Unreadable(f"{error}. Name the file's encoding with --encoding.") from None
            yield (text.removeprefix("\ufeff") if is_first else text).encode()
            is_first = False


def detect(lines: list[bytes]) -> str:
    """Return the encoding of some lines that are not ASCII. Raises Unreadable if they are too few.

    >>> detect(["张三 80".encode("gbk"), "李四 60".encode("gbk")])
    'gb18030'
    """
    if _is_mostly_utf8(lines):
        return "utf-8"
    from chardetng_py import EncodingDetector

    # Each word counts once, or one that fills a column would outvote the rest.
    every_word = re.split(rb"[\s,;]", b"".join(lines)[:MB])
    words = list(dict.fromkeys(word for word in every_word if not word.isascii()))
    sample = b" ".join(words)
    detector = EncodingDetector()
    detector.feed(sample + b" " * lines[-1][-1:].isspace(), last=False)
    guess = detector.guess(tld=None, allow_utf8=False)
    encoding = codecs.lookup(CODECS.get(guess.lower(), guess)).name
    if sum(byte > 127 for byte in sample) >= ENOUGH_BYTES:
        return encoding
    usual = [sample.decode(each, errors="replace") for each in USUAL_ENCODINGS]
    if sample.decode(encoding, errors="replace") in usual:
        return encoding
    raise Unreadable(_ambiguity(words, encoding))


def _ambiguity(words: list[bytes], guess: str) -> str:
    """Show how the first words would read in each likely encoding."""
    readings = []
    for encoding in ("gbk", "cp1252", guess):
        with suppress(UnicodeDecodeError):
            text = b" ".join(words[:3]).decode(encoding)
            readings.append(f"  --encoding {encoding:<10} {text[:40]!r}")
    why = "too little of the file is beyond ASCII to tell its encoding."
    return "\n".join([f"{why} Give the one that reads right, or save it as UTF-8:", *readings])


def label(encoding: str) -> str:
    """An encoding as people know it."""
    return NAMES.get(encoding) or re.sub("^CP(?=125)", "Windows-", encoding.upper())


def damage(error: UnicodeDecodeError, encoding: str = "utf-8") -> str:
    """What is wrong with bytes that did not decode."""
    return f"the bytes {error.object[error.start : error.end].hex(' ')} are not {label(encoding)}"


def is_wide(head: bytes) -> bool:
    """Only UTF-16 text has a zero byte or these marks."""
    return head.startswith(WIDE_MARKS) or b"\0" in head[: 8 * KB]


def _wide_encoding(head: bytes) -> str:
    if head.startswith(WIDE_MARKS):
        return "utf-16"
    encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    text = head[: 8 * KB].decode(encoding, errors="ignore")
    is_text = re.search(r"[\t\n\r ,]", text) and not re.search(r"[\0-\x08]", text)
    # Anything else is left to be refused for its zero byte.
    return encoding if is_text and 2 * text.count("\n") >= head.count(b"\n", 0, 8 * KB) else "utf-8"


def _is_mostly_utf8(lines: list[bytes]) -> bool:
    """Damaged UTF-8, or UTF-8 joined to other text, must give bad records and not be garbled."""
    kept = [line.decode(errors="ignore") for line in lines]
    characters = sum(not character.isascii() for line in kept for character in line)
    lost = sum(map(len, lines)) - sum(len(line.encode()) for line in kept)
    # Letters of two bytes arise by chance in other encodings, and longer ones in an odd line.
    whole = {line for line, text in zip(lines, kept, strict=True) if line == text.encode()}
    unlikely = sum(max(line) >= 0xE0 for line in whole)
    return lost <= characters or unlikely >= max(2, len(set(lines)) / 10)
