"""Seeded inputs. A line is a function of its number, so any size is written a block at a time."""

import math
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path

import polars as pl

VERSION = f"{zlib.crc32(Path(__file__).read_bytes()):08x}"
"""Names the kept inputs, so that an edit here never meets old ones."""
BLOCK = 500_000
DAY = 86_400
SYLLABLES = [consonant + vowel for consonant in "bcdfghjklmnprstvwxyz" for vowel in "aeiou"]
ENDINGS = ["", "n", "ra", "son", "berg", "stein", "worthy"]

row = pl.col("row")


@dataclass(frozen=True)
class Input:
    line: Callable[["Input"], pl.Expr]
    lines: int
    keys: int = 1

    @property
    def name(self) -> str:
        return f"{self.line.__name__}-{self.lines}-{self.keys}.txt"

    def scaled(self, scale: float) -> "Input":
        """Keys shrink with the lines, so that a combiner gains as much."""
        return replace(
            self, lines=max(1, round(self.lines * scale)), keys=max(1, round(self.keys * scale))
        )

    def times(self, factor: float) -> "Input":
        """More or fewer lines over the same keys."""
        return replace(self, lines=max(1, round(self.lines * factor)))

    def write(self, path: Path, first: int = 0) -> None:
        """Append the lines, numbered from `first`."""
        line, end = self.line(self), first + self.lines
        with path.open("ab") as file:
            for start in range(first, end, BLOCK):
                rows = pl.select(row=pl.int_range(start, min(start + BLOCK, end), dtype=pl.UInt64))
                rows.lazy().select(line).collect().write_csv(
                    file, include_header=False, quote_style="never"
                )


def words(size: Input) -> pl.Expr:
    """8 to 16 words, 12 on average, by Zipf's law with s = 1."""
    vocabulary = pl.Series(_vocabulary(size.keys))
    weights = pl.Series(accumulate(1 / rank for rank in range(1, size.keys + 1)))
    bounds = pl.lit((weights / weights[-1] * 2**40).cast(pl.UInt64))
    drawn = [
        pl.lit(vocabulary).gather(bounds.search_sorted(draw(n, 2**40 - 1), "right"))
        for n in range(16)
    ]
    kept = [pl.when(row % 9 + 8 > n).then(word) for n, word in enumerate(drawn)]
    return pl.concat_str(kept, separator=" ", ignore_nulls=True)


def distinct_words(size: Input) -> pl.Expr:
    """10 words, each unlike any other."""
    return pl.concat_str([_name(row * 10 + n) for n in range(10)], separator=" ")


def scores(size: Input) -> pl.Expr:
    return pl.format("{} {}", _names(size.keys).gather(draw(0, size.keys)), draw(1, 101))


def course_scores(size: Input) -> pl.Expr:
    courses = pl.lit(pl.select(_name(pl.int_range(200, dtype=pl.UInt64))).to_series())
    name = _names(size.keys).gather(draw(1, size.keys))
    return pl.format("{},{},{}", courses.gather(draw(0, 200)), name, draw(2, 101))


def one_suit(size: Input) -> pl.Expr:
    """Jacks and queens, which the mapper keeps, and never a king."""
    return pl.format("Spade-{}", draw(0, 2) + 11)


def access_log(size: Input) -> pl.Expr:
    """A day of requests, in order to within seconds.

    A visit is some five requests in 20 minutes. One user in four has no name.
    """
    visit = (row + draw(0, size.lines // 72 + 1)) // 5
    user = (visit * 1_000_003 + draw(1, size.keys, visit // size.keys)) % size.keys
    clock = [
        f"{datetime(2026, 1, 5) + timedelta(seconds=n):%d/%b/%Y:%H:%M:%S}" for n in range(DAY + 5)
    ]
    pages = [
        "/",
        "/login",
        "/scores",
        "/search?q=algorithms",
        "/static/site.css",
        "/courses/databases/notes.html",
    ]
    return pl.format(
        '{} - {} [{} +0000] "GET {} HTTP/1.1" {} {}',
        pl.format("10.{}.{}.{}", user // 65536, user // 256 % 256, user % 256),
        pl.when(user % 4 == 3).then(pl.lit("-")).otherwise(_names(size.keys).gather(user)),
        pl.lit(pl.Series(clock)).gather(row * DAY // size.lines + draw(2, 5)),
        pl.lit(pl.Series(pages)).gather(draw(3, len(pages))),
        pl.when(draw(4, 20) == 0).then(404).otherwise(200),
        draw(5, 50_000),
    )


def visits(size: Input) -> pl.Expr:
    """`user second page bytes`, for a day. A user's lines lie far apart."""
    user, second = _names(size.keys).gather(draw(0, size.keys)), row * DAY // size.lines
    return pl.format("{} {} /page/{} {}", user, second, draw(1, 1000), draw(2, 50_000))


def long_lines(size: Input) -> pl.Expr:
    """1,500 words, in 9 KB."""
    return pl.concat_str(
        [pl.format("w{}", draw(n, 9000) + 1000) for n in range(60)] * 25, separator=" "
    )


def baskets(size: Input) -> pl.Expr:
    """40 items, of 300."""
    return pl.concat_str([pl.format("i{}", draw(n, 300)) for n in range(40)], separator=" ")


def draw(seed: int, limit: int, number: pl.Expr = row) -> pl.Expr:
    """A number below `limit`, by SplitMix64. Polars' own hash may change with its version."""
    bits = (number * 64 + seed + 1) * pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = bits.xor(bits // 2**shift) * pl.lit(factor, pl.UInt64)
    return bits // 2**16 % limit


def _name(number: pl.Expr) -> pl.Expr:
    """8 to 14 letters, different for each number below 100 million, and in no order."""
    code = (number * 61_803_399 + 27_182_818) % 100**4
    syllables = [
        pl.lit(pl.Series(SYLLABLES)).gather(code // 100**place % 100) for place in range(4)
    ]
    return pl.concat_str(*syllables, pl.lit(pl.Series(ENDINGS)).gather(code % len(ENDINGS)))


def _names(count: int) -> pl.Expr:
    return pl.lit(
        pl.select(_name(pl.int_range(count, dtype=pl.UInt64)).str.to_titlecase()).to_series()
    )


def _vocabulary(count: int) -> list[str]:
    """Most frequent first. Length grows with rank, for about 6 bytes a word with its space."""
    chance, found = random.Random(0), dict[str, None]()
    while len(found) < count:
        length = round((1.5 + 0.6 * math.log(len(found) + 1)) * chance.uniform(0.6, 1.4))
        found["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=length))] = None
    return list(found)
