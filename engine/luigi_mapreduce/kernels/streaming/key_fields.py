"""Hadoop's `-k` options, and the order and the partition that they give a key.

Keys are text in which each character stands for one byte, so positions count bytes, as Hadoop's do.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

POSITION = r"([1-9]\d*)(?:\.(\d+))?([nr]*)"
KEY_OPTION = re.compile(rf"-k{POSITION}(?:,{POSITION})?")
NUMBER = re.compile(rb"(-?)0*(\d*)(?:\.(\d*))?")
INVERTED = bytes(range(255, -1, -1))


class KeyPart(NamedTuple):
    """One `-k` option. Positions count from 1, and an end of 0 is the key's or the field's end."""

    field: int = 1
    character: int = 1
    end_field: int = 0
    end_character: int = 0
    flags: str = ""

    def of(self, key: pl.Expr, separator: str) -> pl.Expr:
        """Return this part of each key, or null where the key is too short to have it."""
        fields, size = key.str.split(separator), key.str.len_chars().cast(pl.Int64)

        def end_of(field: int) -> pl.Expr:
            return fields.list.head(field).list.join(separator).str.len_chars().cast(pl.Int64)

        def start_of(field: int) -> pl.Expr:
            return end_of(field - 1) + len(separator) if field > 1 else pl.lit(0, pl.Int64)

        start, end = start_of(self.field) + self.character - 1, size
        if self.end_field:
            end = (
                start_of(self.end_field) + self.end_character
                if self.end_character
                else end_of(self.end_field)
            )
        return pl.when(start < size).then(key.str.slice(start, (end - start).clip(0)))


def parse_options(options: str) -> tuple[KeyPart, ...]:
    """Read options such as `-k1,1 -k2,2nr`. A lone -n or -r holds for the parts with no flags."""
    parts, common = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if re.fullmatch("-[nr]+", word):
            common += word[1:]
        elif match := KEY_OPTION.fullmatch(word):
            field, character, flags, end_field, end_character, end_flags = match.groups("")
            positions = (
                int(field),
                max(1, int(character or 1)),
                int(end_field or 0),
                int(end_character or 0),
            )
            parts.append(KeyPart(*positions, flags + end_flags))
        else:
            raise ValueError(f"{word} is not an option such as -k2,2nr, -n or -r")
    return tuple(
        part._replace(flags=part.flags or common) for part in parts or [KeyPart()] * bool(common)
    )


def sort_keys(keys: pl.Series, parts: Sequence[KeyPart], separator: str) -> list[pl.Series]:
    """Return for each part the bytes that sort as KeyFieldBasedComparator sorts that part."""
    texts = (
        keys.to_frame("key").select(part.of(pl.col("key"), separator)).to_series() for part in parts
    )
    return [
        _each_once(text, partial(_sort_key, flags=part.flags), pl.Binary())
        for part, text in zip(parts, texts, strict=True)
    ]


def partitions(
    keys: pl.Series, parts: Sequence[KeyPart] | None, separator: str, count: int
) -> pl.Series:
    """Return each key's reducer, by HashPartitioner or, given `parts`, KeyFieldBasedPartitioner."""
    if parts:
        hashed = pl.concat_str([part.of(pl.col("key"), separator).fill_null("") for part in parts])
        keys = keys.to_frame("key").select(hashed).to_series()

    def partition(key: str) -> int:
        value = 1 if parts is None else 0
        for byte in memoryview(key.encode("latin-1")).cast("b"):  # Java's bytes are signed.
            value = (31 * value + byte) & 0x7FFFFFFF
        return value % count

    return _each_once(keys, partition, pl.UInt32())


def _each_once(texts: pl.Series, function: Callable[[Any], Any], dtype: pl.DataType) -> pl.Series:
    distinct = texts.unique()
    return texts.replace_strict(
        distinct, pl.Series(list(map(function, distinct.to_list())), dtype=dtype)
    )


def _sort_key(text: str | None, flags: str) -> bytes:
    """Return bytes of which none starts with another, so that inverting them reverses the order."""
    if text is None:
        key = b"\0"
    elif "n" in flags:
        key = _number_key(text.encode("latin-1"))
    else:
        key = b"\1" + text.encode("latin-1").replace(b"\0", b"\0\1") + b"\0\0"
    return key.translate(INVERTED) if "r" in flags else key


def _number_key(text: bytes) -> bytes:
    """Order by the decimal number, of any length, that the text starts with, or else as zero."""
    match = NUMBER.match(text)
    assert match
    sign, whole, fraction = match.groups(b"")
    digits = whole + fraction.rstrip(b"0")
    size = len(whole).to_bytes(4) + digits + b"\0"
    return b"\1" + size.translate(INVERTED) if sign and digits else b"\2" + size
