"""A few records, or one key, followed through the stages with the job's own code."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.base import TypedRows
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.write.rows import text_of
from luigi_mapreduce.kernels.base import ReduceContext
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.stages.reduce import result_rows
from luigi_mapreduce.stages.shuffle import in_order, schemas_of
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.views.terminal import count, size

SPLITS, RECORDS_A_SPLIT, RECORDS_A_KEY, KEYS, ITEMS = 3, 3, 20, 3, 6


class Trace:
    """Follows one key or, with none, the first records."""

    def __init__(self, runner: LocalRunner, key: str | None) -> None:
        self.runner, self.kernel, self.store = runner, runner.kernel, runner.store
        self.inputs = runner.inputs
        self.key = key
        self.keys = [] if key is None else [key]
        self.splits = range(len(self.inputs.splits))

    def lines(self) -> Iterator[str]:
        """Yield what --trace or --trace-key prints."""
        total = count(len(self.splits), "split")
        if self.key is None:
            firsts = sorted(self.splits, key=lambda split: self.inputs.splits[split][1])
            splits, limit = sorted(firsts[:SPLITS]), RECORDS_A_SPLIT
            yield f"Trace of the first records, in {len(splits)} of {total}"
        elif splits := list(self._holders(self.key)):
            limit = max(RECORDS_A_SPLIT, RECORDS_A_KEY // len(splits))
            yield f"Trace of the key {self.key!r}, which {len(splits)} of {total} hold"
        else:
            yield (
                f"No record maps to the key {self.key!r}. "
                "Write a key of several fields with commas between."
            )
            return
        for split in splits[: RECORDS_A_KEY // RECORDS_A_SPLIT]:
            yield from self._split(split, limit)
        for key in self.keys:
            yield from self._reduction(key)

    def worked_record(self) -> list[str]:
        """Return the lines that follow the first record, and its first key, to the result."""
        lines = list(self._split(0, 1, most_keys=1))
        for key in self.keys:
            lines += self._reduction(key)
        return [line.lstrip("\n") for line in lines]

    def _holders(self, key: str) -> Iterator[int]:
        return (split for split in self.splits if any(map(len, self._pairs(split, key))))

    def _split(self, split: int, limit: int, most_keys: int = KEYS) -> Iterator[str]:
        source, number = self.inputs.splits[split]
        plan = source.splits
        files = dict.fromkeys(shown(file.path) for file, _ in plan.chunks(number))
        yield f"\nSplit {split + 1}: {_some(files, 2) or 'no records'} ({size(plan.size(number))})"
        records = self._records(split)
        seen: list[str] = []
        for block, line, pairs in islice(records, limit):
            text = (
                "a row from upstream"
                if isinstance(source.kernel.form, TypedRows)
                else excerpt(block.text(line), 80)
            )
            mapped = _some(f"({key}, {value})" for key, value in pairs) or "nothing"
            place = source.reader.where(number, block.place(line))
            yield f"  map      {place}  {text}  ->  {mapped}"
            seen += [key for key, _ in pairs]
        if self.key is not None and next(records, None):
            yield "  map      … and more records"
        self.keys = list(dict.fromkeys([*self.keys, *seen]))[:most_keys]
        for key in [key for key in self.keys if key in seen] if self.kernel.has_combiner else ():
            yield f"  combine  {key}  ->  {self._values(self._pairs(split, key))}"

    def _records(self, split: int) -> Iterator[tuple[Block, int, list[tuple[str, str]]]]:
        """Yield each record with all its pairs. A format may make several rows of one line."""
        source, number = self.inputs.splits[split]
        for block in source.reader.blocks(number):
            rows = source.kernel.trace(block.screen(MapContext()), self.key)
            if isinstance(source.kernel.form, Table):
                for line, same in groupby(rows, key=itemgetter(0)):
                    yield block, line, [pair for _, pairs in same for pair in pairs]
            else:
                yield from ((block, line, pairs) for line, pairs in rows)

    def _reduction(self, key: str) -> Iterator[str]:
        def gathered() -> Iterator[pl.DataFrame]:
            return (pairs for split in self.splits for pairs in self._pairs(split, key))

        split = next(self._holders(key), None)
        if split is None:
            return
        yield f"\nKey {key}"
        if self._is_stored:
            held = [
                any(map(len, self._pairs(split, key, buckets)))
                for buckets in self.runner.partitions
            ]
            number = held.index(True) + 1
            yield f"  shuffle  partition {number} of {len(self.runner.partitions)}"
        yield f"  values   {self._values(gathered())}"
        pairs = in_order(self.kernel, chain(self._columns_of_inputs(), gathered()), Counters())
        rows = result_rows(self.kernel, pairs, ReduceContext())
        texts = (text_of(frame.head(ITEMS + 1)).decode(errors="backslashreplace") for frame in rows)
        lines = (line for text in texts for line in text.split("\n")[:-1])
        yield f"  reduce   {_some(line[:200].replace(chr(9), '  ') for line in lines) or 'no row'}"

    def _columns_of_inputs(self) -> Iterator[pl.DataFrame]:
        """Yield empty frames, since a join's reducer also gets the inputs that lack a key."""
        if self.kernel.named_inputs and self._is_stored:
            yield from map(frames.decode, schemas_of(self.store, self.inputs.map_targets))
        elif self.kernel.named_inputs and self.kernel.types_vary:
            for split in self.splits:
                yield from (pairs.clear() for pairs in self._mapped_again(split))

    def _mapped_again(self, split: int) -> Iterator[pl.DataFrame]:
        source, number = self.inputs.splits[split]
        blocks = (block.screen(MapContext()) for block in source.reader.blocks(number))
        return source.kernel.map(blocks, MapContext())

    @property
    def _is_stored(self) -> bool:
        return all(map(self.store.holds, self.inputs.map_targets))

    def _pairs(self, split: int, key: str, buckets: range | None = None) -> Iterator[pl.DataFrame]:
        """What a split hands on for a key. After a run on Hadoop, that takes mapping it again."""
        if self._is_stored:
            buckets = buckets or range(self.inputs.buckets)
            mapped = self.store.frames(self.inputs.map_targets[split], buckets)
        else:
            mapped = self._mapped_again(split)
        # A split's pairs are stored as many small frames, and each query has a fixed cost.
        alike = (same for _, same in groupby(mapped, key=lambda frame: frame.schema))
        held = (some for same in alike for some in frames.batched(same, self.kernel.budget.frame))
        grouped = self.kernel.group_by_key(map(frames.joined, held))
        return filter(len, (pairs.filter(self.kernel.key_text(pairs) == key) for pairs in grouped))

    def _values(self, pairs: Iterable[pl.DataFrame]) -> str:
        return _some(f"({value[:120]})" for frame in pairs for _, value in self.kernel.show(frame))


def _some(items: Iterable[str], limit: int = ITEMS) -> str:
    """Join the first few items.

    >>> _some("abc", 2)
    'a, b, …'
    """
    first = [item.replace("\n", "\\n") for item in islice(items, limit + 1)]
    return ", ".join(first[:limit]) + (", …" if len(first) > limit else "")
