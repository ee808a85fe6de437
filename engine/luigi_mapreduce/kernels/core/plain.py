"""The core in plain Python. It runs where there is no compiler, and defines the compiled one."""

import heapq
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from types import GeneratorType
from typing import Any

import msgpack
import polars as pl

from luigi_mapreduce.formats.write import rows, values
from luigi_mapreduce.kernels.core import keys
from luigi_mapreduce.kernels.core.contract import (
    BATCH,
    DIGITS,
    PAIR_COST,
    PLACES,
    ROW_COST,
    RUN_COST,
    CallFailed,
    as_pair,
    items_of,
    slot_of,
)
from luigi_mapreduce.kernels.core.contract import bucket_order as bucket_order
from luigi_mapreduce.kernels.core.contract import count_hashes as count_hashes
from luigi_mapreduce.kernels.core.contract import sort_order as sort_order
from luigi_mapreduce.kernels.core.contract import sum_by_key as sum_by_key

order = keys.encode
pack, unpack = values.pack, values.unpack


def Values(runs: Iterable[bytes]) -> Iterator[Any]:
    """The values that are packed one after another in each run, unpacked as they are asked for."""
    return chain.from_iterable(map(_unpacker, runs))


def Groups(
    batches: Iterable[tuple[list[bytes], list[bytes], list[bytes]]], unpacks: bool
) -> Iterator[tuple[bytes, tuple[Any, Iterator[Any]]]]:
    """Yield each key of some sorted runs as a call to a reducer, tagged with the key's order.

    A batch holds the orders, the packed keys and the runs. The reducer gets a key's values or,
    without `unpacks`, its runs. They are read as they are asked for.
    """
    sorted_rows = chain.from_iterable(zip(*batch, strict=True) for batch in batches)
    for key_order, same_key in groupby(sorted_rows, itemgetter(0)):
        _, key, first = next(same_key)
        runs = chain([first], map(itemgetter(2), same_key))  # noqa: B031
        yield key_order, (unpack(key), Values(runs) if unpacks else runs)


class Sink(ABC):
    """Calls a job's function again and again, and keeps about `limit` bytes of what it yields."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self.calls = 0
        """Calls that ran to their end."""
        self._unfinished: tuple[Any, Any, Iterator[Any]] | None = None

    def feed(
        self, calls: Iterator[tuple[Any, Any]], function: Callable[..., Any], spread: bool
    ) -> bool:
        """Call the function on each `(tag, argument)`. With `spread`, the argument is a tuple.

        Returns False when full: empty the sink and feed it the same iterator again.
        Raises CallFailed.
        """
        while True:
            resumed, self._unfinished = self._unfinished, None
            if resumed:
                tag, argument, yielded = resumed
            elif self.size >= self.limit:
                return False
            elif (call := next(calls, None)) is None:
                return True
            else:
                tag, argument = call
            self._begin()
            try:
                if not resumed:
                    yielded = function(*argument) if spread else function(argument)
                    yielded = yielded if type(yielded) is GeneratorType else items_of(yielded)
                for item in yielded:
                    if self._put(tag, item) >= self.limit:
                        self._unfinished = tag, argument, yielded
                        return False
            except Exception as error:
                self._undo()
                raise CallFailed(tag, argument, not resumed) from error
            self.calls += 1
            self._end()

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _put(self, tag: Any, item: Any) -> int:
        """Returns the bytes that this call has yielded."""

    @abstractmethod
    def _undo(self) -> None: ...

    @abstractmethod
    def _end(self) -> None: ...


@dataclass(slots=True)
class _Run:
    identity: bytes
    values: bytearray
    count: int = 0


class Collector(Sink):
    """Pairs, grouped as they come. A run is a key with about `run_size` bytes of its values."""

    def __init__(self, limit: int, run_size: int) -> None:
        super().__init__(limit)
        self._run_size = run_size
        self._staged: list[tuple[bytes, bytes]] = []
        self._staged_size = 0
        self._mark = 0, 0
        self._runs: list[_Run] = []
        self._open: dict[bytes, _Run] = {}
        self._originals: dict[bytes, bytes] = {}

    def pairs(self) -> int:
        """How many it holds."""
        return sum(run.count for run in self._grouped())

    def clear(self) -> None:
        """Forget all pairs."""
        self._grouped().clear()
        self._open, self._originals, self.size = {}, {}, 0

    def groups(self) -> Iterator[tuple[None, tuple[Any, Iterator[Any]]]]:
        """Each run as a call to a combiner."""
        return (
            (None, (unpack(self._key(run)), Values([bytes(run.values)]))) for run in self._grouped()
        )

    def columns(self) -> tuple[pl.Series, ...]:
        """Return the order, packed key, packed values and count of each run, sorted by key."""
        ordered = [(order(unpack(self._key(run))), run) for run in self._grouped()]
        ordered.sort(key=itemgetter(0))
        return (
            _binaries(key_order for key_order, _ in ordered),
            _binaries(self._key(run) for _, run in ordered),
            _binaries(bytes(run.values) for _, run in ordered),
            pl.Series([run.count for _, run in ordered], dtype=pl.Int64),
        )

    def sample(self, most: int, fewest_values: int) -> list[tuple[bytes, bytes]]:
        """Return the first runs by slot, so that every mapper tends to pick the same keys."""
        runs = (run for run in self._grouped() if run.count >= fewest_values)
        return [
            (self._key(run), bytes(run.values)) for run in heapq.nsmallest(most, runs, key=_slot)
        ]

    def bundles(self) -> Iterator[tuple[int, bytes]]:
        """Yield each slot with its runs, joined up to about `run_size` bytes, for `absorb`."""
        slot, bundle = 0, bytearray()
        for run in sorted(self._grouped(), key=_slot):
            if bundle and (_slot(run) != slot or len(bundle) >= self._run_size):
                yield slot, bytes(bundle)
                bundle.clear()
            slot = _slot(run)
            parts = (
                run.identity,
                self._originals.get(run.identity, b""),
                run.count,
                bytes(run.values),
            )
            bundle += b"".join(map(values.pack, parts))
        if bundle:
            yield slot, bytes(bundle)

    def absorb(self, bundle: bytes) -> None:
        """Add the runs of a bundle."""
        self._grouped()
        parts = _unpacker(bundle)
        for identity, original, count, packed in zip(parts, parts, parts, parts, strict=True):
            if original:
                self._originals.setdefault(identity, original)
            self._add(identity, packed, count)

    def _begin(self) -> None:
        self._mark = len(self._staged), self._staged_size

    def _put(self, tag: Any, item: Any) -> int:
        key, value = item if type(item) is tuple and len(item) == 2 else as_pair(item)
        identity = values.pack(key) if type(key) is str else keys.identify(key, self._originals)
        packed = values.pack(value)
        self._staged.append((identity, packed))
        self._staged_size += len(identity) + len(packed) + PAIR_COST
        return self._staged_size - self._mark[1]

    def _undo(self) -> None:
        count, self._staged_size = self._mark
        del self._staged[count:]

    def _end(self) -> None:
        if self._staged_size >= BATCH:
            self._grouped()

    def _grouped(self) -> list[_Run]:
        for identity, packed in self._staged:
            self._add(identity, packed, 1)
        self._staged, self._staged_size = [], 0
        return self._runs

    def _add(self, identity: bytes, packed: bytes, count: int) -> None:
        run = self._open.get(identity)
        if run is None or len(run.values) >= self._run_size:
            run = self._open[identity] = _Run(identity, bytearray())
            self._runs.append(run)
            self.size += len(identity) + RUN_COST
        run.values += packed
        run.count += count
        self.size += len(packed) + PAIR_COST

    def _key(self, run: _Run) -> bytes:
        return self._originals.get(run.identity, run.identity)


class Rows(Sink):
    """Result rows. One that a reducer yields has its call's tag, which is the order of its key."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._rows: list[tuple[bytes, bytes, bytes, bytes]] = []
        self._mark = 0, 0

    def take(self) -> tuple[pl.Series, ...]:
        """The orders, then the three columns of `rows.written`. It is empty afterwards."""
        held, self._rows, self.size = self._rows, [], 0
        return tuple(_binaries(row[column] for row in held) for column in range(4))

    def _begin(self) -> None:
        self._mark = len(self._rows), self.size

    def _put(self, tag: Any, item: Any) -> int:
        text, packed, shape = rows.written(item)
        order = tag if type(tag) is bytes else b""
        self._rows.append((order, text, packed, shape))
        self.size += len(text) + len(packed) + ROW_COST
        return self.size - self._mark[1]

    def _undo(self) -> None:
        count, self.size = self._mark
        del self._rows[count:]

    def _end(self) -> None:
        pass


class Sums:
    """The count and the sum of each of up to `most_keys` keys, over some blocks."""

    def __init__(self, most_keys: int) -> None:
        self._most_keys = most_keys
        self._totals = pl.DataFrame(schema={"key": pl.String, "sum": pl.Int64, "count": pl.Int64})

    def __len__(self) -> int:
        return self._totals.height

    def add(
        self, block: bytes, separator: bytes, accepts: Callable[[bytes], bool]
    ) -> tuple[int, int] | None:
        """Add a block's words or, with a separator, its lines of a key and a number.

        Returns the numbers of lines and pairs. Adds nothing, and returns None, unless the whole
        block is clean and `accepts` its new keys, which it is given a line each.
        """
        if not block.endswith(b"\n") or b"\0" in block:
            return None
        lines = pl.Series("key", [block[:-1]]).cast(pl.String).str.split("\n").explode()
        pairs = _numbered(lines, separator.decode()) if separator else _words(lines)
        if pairs is None:
            return None
        totals = pl.concat([self._totals, pairs]).group_by("key", maintain_order=True).sum()
        if totals.height > self._most_keys or not accepts(_lines(totals["key"][len(self) :])):
            return None
        self._totals = totals
        return len(lines), pairs.height

    def columns(self) -> tuple[bytes, bytes, bytes]:
        """Return the keys as lines, and as int64 their sums in thousandths and their counts."""
        keys, sums, counts = self._totals
        return _lines(keys), array("q", sums).tobytes(), array("q", counts).tobytes()


def _binaries(items: Iterable[bytes]) -> pl.Series:
    return pl.Series(list(items), dtype=pl.Binary)


def _words(lines: pl.Series) -> pl.DataFrame:
    words = lines.str.replace_all("[\t\r\f]", " ").str.split(" ").explode()
    return (
        words.filter(words != "")
        .to_frame()
        .with_columns(sum=pl.lit(0, pl.Int64), count=pl.lit(1, pl.Int64))
    )


def _numbered(lines: pl.Series, separator: str) -> pl.DataFrame | None:
    mark = re.sub(".", lambda found: f"\\x{ord(found[0]):02x}", separator)
    line = rf'^[^\x00-\x1f"{mark}]+{mark}-?[0-9]{{1,{DIGITS}}}(\.[0-9]{{1,{PLACES}}})?$'
    if not lines.str.contains(line).all():
        return None
    cells = lines.str.splitn(separator, 2).struct.rename_fields(["key", "sum"]).struct.unnest()
    units = pl.col("sum").cast(pl.Decimal(DIGITS + PLACES, PLACES)).to_physical().cast(pl.Int64)
    return cells.with_columns(units, count=pl.lit(1, pl.Int64))


def _lines(texts: pl.Series) -> bytes:
    return str((texts + "\n").str.join("").item()).encode()


def _slot(run: _Run) -> int:
    return slot_of(run.identity)


def _unpacker(data: bytes) -> Iterator[Any]:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data) + 1, **values.UNPACKING)
    unpacker.feed(data)
    return unpacker  # type: ignore[no-any-return]
