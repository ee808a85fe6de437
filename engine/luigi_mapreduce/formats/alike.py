"""Telling that a table is laid out like one already surveyed. A survey takes a millisecond, and files can be many."""

import re
from functools import lru_cache

from luigi_mapreduce.formats.survey import SAMPLE_ROWS

WORD, NUMBER = r"[^\W\d]\w*+", r"[0-9]++(?:\.[0-9]++)?"
TOKEN = re.compile(rf"({WORD})|({NUMBER})|.")


def look_of(head: bytes, columns: int) -> tuple[str, tuple[str, ...]] | None:
    """The first line if it has no digit, and the run of words, numbers and marks that every row below has.

    None for any head but the plainest, in which nothing else could sway a survey.
    """
    lines = head.split(b"\n", SAMPLE_ROWS + 1)[:-1]
    text = b"\n".join([*lines, b""]).decode(errors="replace").replace("\r\n", "\n")
    first, _, rest = text.partition("\n")
    header, body = ("", text) if any(map(str.isdecimal, first)) else (first, rest)
    row = body.partition("\n")[0]
    shape = tuple(WORD if each[1] else NUMBER if each[2] else re.escape(each[0]) for each in TOKEN.finditer(row))
    # With more cells than the job has columns, a first line with numbers may yet be a header.
    is_clear = NUMBER in shape and (header or len(shape) < 2 * columns)
    return (header, shape) if is_clear and _rows(shape).fullmatch(body) else None


@lru_cache(maxsize=256)
def _rows(shape: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(f"(?:{''.join(shape)}\n)++")
