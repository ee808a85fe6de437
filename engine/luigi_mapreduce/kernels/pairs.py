"""A record job's pairs as frames: one row for a key and a run of its values."""

import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from operator import itemgetter
from typing import Any

import polars as pl

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.values import SCALARS, Unsupported, frozen, pack, unpack
from luigi_mapreduce.kernels import keys

SCHEMA = {"order": pl.Binary, "key": pl.Binary, "values": pl.Binary, "count": pl.UInt32, "is_sample": pl.Boolean}
VALUES_IN_ROW = 10_000
SAMPLED_KEYS, SAMPLED_VALUES = 16, 32
PLAIN_KEYS = frozenset({str, int})

Group = tuple[Any, list[Any]]


class Pairs:
    """What a mapper or a combiner has yielded, checked and not yet grouped."""

    def __init__(self) -> None:
        self.slots: list[Any] = []
        self.values: list[Any] = []
        self._keys: dict[bytes, Any] = {}

    def extend(self, pairs: Iterable[Any] | None) -> None:
        for pair in pairs or ():
            match pair:
                case (key, value):  # Text is no sequence to `match`, so "ab" is not taken for a pair.
                    self.slots.append(key if type(key) is str else self._slot(key))
                    self.values.append(value if type(value) in SCALARS else frozen(value))
                case _:
                    raise Unsupported(f"It must yield (key, value) pairs, but gave {excerpt(pair)}.")

    def drop_from(self, count: int) -> None:
        del self.slots[count:], self.values[count:]

    def take_groups(self) -> list[Group]:
        groups: dict[Any, list[Any]] = defaultdict(list)
        # A loop that runs in C.
        deque(map(list.append, map(groups.__getitem__, self.slots), self.values), maxlen=0)
        self.drop_from(0)
        odd, self._keys = self._keys, {}
        return [(odd.get(slot, slot), values) for slot, values in groups.items()] if odd else list(groups.items())

    def _slot(self, key: Any) -> Any:
        """A dict takes 1, 1.0 and True for one key, so any but the plainest stands under its encoding."""
        if type(key) is int or (type(key) is tuple and PLAIN_KEYS.issuperset(map(type, key))):
            return key
        code = keys.encode(key)
        self._keys.setdefault(code, key)
        return code


def to_frame(groups: list[Group], is_sample: bool = False) -> pl.DataFrame:
    """Built with `map`, since a block can have as many keys as records."""
    if max(map(len, map(itemgetter(1), groups)), default=0) > VALUES_IN_ROW:
        groups = [
            (key, values[at : at + VALUES_IN_ROW])
            for key, values in groups
            for at in range(0, len(values), VALUES_IN_ROW)
        ]
    names, lists = (list(map(itemgetter(side), groups)) for side in (0, 1))
    is_text = set(map(type, names)) == {str}
    columns = {
        "order": keys.encode_texts(names) if is_text else list(map(keys.encode, names)),
        "key": list(map(pack, names if is_text else map(frozen, names))),
        "values": list(map(pack, lists)),
        "count": list(map(len, lists)),
        "is_sample": pl.repeat(is_sample, len(groups), eager=True),
    }
    # Without the array's header, runs of values can be joined and unpacked in one call.
    header = pl.when(pl.col("count") < 16).then(1).otherwise(3)
    return pl.DataFrame(columns, SCHEMA).with_columns(pl.col("values").bin.slice(header))


def runs(frame: pl.DataFrame) -> Iterator[tuple[bytes, bytes, tuple[Any, ...]]]:
    """For each run of rows with one key: its encoding, the packed key, and the values."""
    ends = (frame["order"] != frame["order"].shift(-1)).fill_null(True).arg_true()
    totals = frame["count"].cum_sum()[ends]
    blobs = frame["values"].to_list()
    start = before = 0
    columns = (ends, totals, frame["order"][ends], frame["key"][ends])
    for end, total, order, key in zip(*(column.to_list() for column in columns), strict=True):
        yield order, key, unpack(b"".join([b"\xdd", (total - before).to_bytes(4), *blobs[start : end + 1]]))
        start, before = end + 1, total


def sample(groups: list[Group]) -> list[Group]:
    """Some values of a few keys. Keys are picked by hash, so that every mapper tends to pick the same ones."""
    ranked = [(zlib.crc32(keys.encode(group[0])), group) for group in groups]
    repeated = [each for each in ranked if len(each[1][1]) > 2]
    picked = dict(each for among in (ranked, repeated) for each in nsmallest(SAMPLED_KEYS, among, key=lambda e: e[0]))
    return [(key, values[:: len(values) // SAMPLED_VALUES + 1]) for key, values in picked.values()]


def thawed(values: list[Any]) -> tuple[Any, ...]:
    return unpack(pack(values))  # type: ignore[no-any-return]
