"""A record job with named inputs, whose reducer gets the values of each.

A key's runs reach the reducer in the order of the maps, and so input by input. The first byte of
each run is the number of its input, so nothing is added to each value.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from numbers import Number
from operator import itemgetter
from typing import Any

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import SPILLED, Counters
from luigi_mapreduce.errors import RecordError, RunError
from luigi_mapreduce.formats.base import Format, Lines
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.base import ReduceContext
from luigi_mapreduce.kernels.record import runs
from luigi_mapreduce.kernels.record.job import RecordJob
from luigi_mapreduce.kernels.record.kernel import RecordKernel

INPUT = "input"
"""The column of a map's bundles that names their input."""
NOTHING = object()
MATCHED = "Join", "Keys in several inputs"
UNMATCHED = "Keys only in"
"""With an input's name, the group of counters that has those keys by their type."""


class SideKernel(RecordKernel):
    """Maps one input of a join."""

    def __init__(self, name: str, job: RecordJob, form: Format, budget: Budget) -> None:
        super().__init__(job, form, budget)
        self._name = name

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Yield the mapper's bundles, marked as this input's."""
        try:
            for bundles in super().map(blocks, context):
                yield bundles.with_columns(pl.lit(self._name).alias(INPUT))
        except RecordError as error:
            if error.method == "mapper":
                error.method = f"map_{self._name}"
            raise


class RecordJoinKernel(RecordKernel):
    """Reduces the pairs of several inputs. `inputs` is in the order of the reducer's arguments."""

    def __init__(self, job: RecordJob, inputs: Mapping[str, SideKernel], budget: Budget) -> None:
        super().__init__(job, Lines(), budget)
        self.named_inputs = inputs
        self._names = list(inputs)

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """From bundles to a row for each run, which holds the values of one input."""
        for name, mapped in groupby(pairs, _input_of):
            if name is None:  # These have been grouped already.
                yield from mapped
                continue
            number = pl.lit(bytes([self._names.index(name)]))
            for grouped in runs.group_by_key(mapped, self.budget):
                yield grouped.with_columns(values=number + pl.col("values"))

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Call the reducer on each key, with the values of each input."""
        groups = core.Groups(runs.batches(pairs, runs.Samples(), load), False)
        if (first := next(groups, None)) is None:
            return
        reducer = self.job.new_copy(load.counters)("reducer")

        matched = 0
        unmatched = Counter[tuple[int, Any]]()

        def call(key: Any, numbered: Iterable[bytes]) -> Any:
            nonlocal matched
            arguments = self._arguments(numbered, load.counters)
            present = list(map(bool, arguments))
            if sum(present) > 1:
                matched += 1
            else:
                types = tuple(map(type, key)) if isinstance(key, tuple) else type(key)
                unmatched[present.index(True), types] += 1
            return reducer.call(key, *arguments)

        yield from self._reduce(replace(reducer, call=call), chain([first], groups))
        load.counters[MATCHED] += matched
        for (number, types), count in unmatched.items():
            load.counters[f"{UNMATCHED} {self._names[number]}", _kind_of(types)] += count

    def check_counters(self, counters: Counters) -> None:
        """Refuse a join in which no key met another because the inputs' keys differ in type."""
        kinds: dict[str, set[str]] = {name: set() for name in self._names}
        for group, kind in counters:
            if group.startswith(UNMATCHED) and kind != _kind_of(type(None)):
                kinds[group.removeprefix(f"{UNMATCHED} ")].add(kind)
        found = {name: own for name, own in kinds.items() if own}
        if counters[MATCHED] or len(found) < 2 or set.intersection(*found.values()):
            return
        listed = " and ".join(f"{'/'.join(sorted(own))} in {name}" for name, own in found.items())
        raise RunError(
            f"No key is in more than one input, since the keys are {listed}. "
            "Yield one type from every mapper, as with str(key) or int(key)."
        )

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Yield each value of each run, after the name of its input."""
        for run in pairs.iter_slices(1):
            name = self._names[run["values"][0][0]]
            for key, value in super().show(run.with_columns(pl.col("values").bin.slice(1))):
                yield key, f"{name}: {value}"

    def _arguments(self, numbered: Iterable[bytes], counters: Counters) -> list[Iterable[Any]]:
        """Return one key's values: a sequence for each input, but a stream for the last."""
        held: list[Iterable[Any]] = [()] * (len(self._names) - 1)
        last: Iterator[Any] = iter(())
        for number, own in groupby(numbered, itemgetter(0)):
            packed = map(itemgetter(slice(1, None)), own)
            if number == len(held):
                last = self._values(packed, counters)
                break
            held[number] = self._held(packed, counters)
        return [*held, Stream(self._names[-1], last)]

    def _values(self, packed: Iterable[bytes], counters: Counters) -> Iterator[Any]:
        if self.job.sorts_values:
            return runs.sorted_values(packed, self.budget, counters)
        return core.Values(packed)

    def _held(self, packed: Iterator[bytes], counters: Counters) -> Sequence[Any]:
        """Return an input's values as a tuple or, if they do not fit in memory, from a spill."""
        room = self.budget.objects // (runs.UNPACKED * len(self._names))
        first = []
        for run in packed:
            first.append(run)
            room -= len(run)
            if room < 0:
                spilled = SpilledValues(self._values(chain(first, packed), counters), self.budget)
                counters[SPILLED] += len(spilled)
                return spilled
        return tuple(self._values(first, counters))


class SpilledValues(Sequence[Any]):
    """Values that are read from disk each time that they are wanted."""

    def __init__(self, values: Iterable[Any], budget: Budget) -> None:
        self._count = 0
        parts = runs.cut(map(self._counted, values), budget.run)
        self._spill = frames.Spill(
            (pl.DataFrame({"values": [part]}) for part in parts), budget.spill_folder
        )

    def __iter__(self) -> Iterator[Any]:
        return core.Values(map(pl.DataFrame.item, self._spill))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        wanted = range(self._count)[index]
        if isinstance(wanted, int):
            return next(islice(self, wanted, None))
        found = tuple(value for at, value in enumerate(self) if at in wanted)
        return found if wanted.step > 0 else found[::-1]

    def _counted(self, value: Any) -> Any:
        self._count += 1
        return value


class Stream:
    """Values that can be read once. A second pass is refused, since it would find none.

    >>> visits = Stream("visits", iter([1, 2]))
    >>> bool(visits), sum(visits), bool(visits), bool(Stream("visits", iter([])))
    (True, 3, True, False)
    """

    __slots__ = ("_has_any", "_is_spent", "_name", "_values")

    def __init__(self, name: str, values: Iterator[Any]) -> None:
        first = next(values, NOTHING)
        self._name = name
        self._has_any = first is not NOTHING
        self._is_spent: list[bool] = []
        # `append` returns None, so this part yields nothing, and only notes that it was reached.
        at_end: Callable[[], None] = partial(self._is_spent.append, True)
        self._values = chain([first], values, iter(at_end, None)) if self._has_any else values

    def __iter__(self) -> Iterator[Any]:
        if self._is_spent:
            raise RunError(
                f"The values of {self._name!r} have been read already. The reducer's last input "
                "streams, so make its loop the outer one, or make it an earlier argument."
            )
        return self._values

    def __next__(self) -> Any:
        return next(self._values)

    def __bool__(self) -> bool:
        return self._has_any


def _kind_of(types: Any) -> str:
    """Return a name for a key's type, or for those of a tuple's items. All numbers can be equal.

    >>> _kind_of(float), _kind_of((str, int))
    ('number', '(str, number)')
    """
    if isinstance(types, tuple):
        return f"({', '.join(map(_kind_of, types))})"
    return "number" if issubclass(types, Number) else str(types.__name__)


def _input_of(pairs: pl.DataFrame) -> str | None:
    return pairs[INPUT][0] if INPUT in pairs.columns else None
