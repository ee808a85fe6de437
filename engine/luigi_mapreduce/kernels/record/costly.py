"""Mappers whose calls are costly: `@batched` makes the calls fewer, and `@memoized` keeps them.

Such a mapper is called ahead of the core, which is then given each record's answer in its place.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import xxhash

from luigi_mapreduce.cache import memo as memos
from luigi_mapreduce.errors import BadRecord, RunError
from luigi_mapreduce.formats.write import values
from luigi_mapreduce.kernels.core.contract import items_of

Function = TypeVar("Function", bound=Callable[..., Any])

MARK = "_mapreduce_calls"
LOOKED_UP_AT_ONCE = 1024
SPLITS = 32
"""The most splits that a small input is cut into. Were it to follow the cores, so would results."""
SHORT_RECORD = 16
"""The bytes of a short record. A split has room for a batch of them."""


@dataclass(frozen=True)
class Calls:
    """How a mapper is to be called."""

    batch_size: int | None = None
    is_memoized: bool = False

    @property
    def bearing_on_result(self) -> tuple[Any, ...]:
        """Return what is hashed. A memoized mapper answers alike in a batch of any size."""
        size = bool(self.batch_size) if self.is_memoized else self.batch_size
        return MARK, size, self.is_memoized

    def split_size(self, input_size: int) -> int:
        """Return a size that gives every worker a share of a small input.

        >>> Calls(batch_size=4).split_size(21), Calls().split_size(100_000)
        (64, 4096)
        """
        share = 1 << (input_size // SPLITS).bit_length()
        return max(share, SHORT_RECORD * (self.batch_size or 1))


def batched(size: int) -> Callable[[Function], Function]:
    """Give a record job's mapper lists of up to `size` records."""
    if type(size) is not int or size < 1:
        raise TypeError("batched takes the most records in a list, as in @batched(100).")
    return lambda mapper: _marked(mapper, batch_size=size)


def memoized(mapper: Function) -> Function:
    """Store what a record job's mapper yields for each record, so that a record is mapped once.

    With `@batched`, the mapper yields one result for each record, in order, or None for no result.
    """
    return _marked(mapper, is_memoized=True)


def calls_of(mapper: Any) -> Calls | None:
    """Return what the decorators say of a function, if it has one of them."""
    calls = getattr(getattr(mapper, "__func__", mapper), "__dict__", {}).get(MARK)
    return calls if isinstance(calls, Calls) else None


def _marked(mapper: Function, **changes: Any) -> Function:
    # The function is not wrapped, so that all which looks at the job's code still sees it.
    function = getattr(mapper, "__func__", mapper)
    setattr(function, MARK, replace(calls_of(mapper) or Calls(), **changes))
    return mapper


class Numbered(NamedTuple):
    """A record, after its line in the block."""

    line: int
    record: Any


class BatchFailed(Exception):
    """The mapper failed on some records, with this exception's cause."""

    def __init__(self, batch: Sequence[Numbered]) -> None:
        self.batch = batch


class CostlyMapper:
    """Calls a decorated mapper for one block.

    An answer is packed. It is a tuple of what was yielded, or the text of why the record is bad.
    """

    def __init__(self, mapper: Callable[..., Any], calls: Calls, spreads: bool, file: str) -> None:
        self._mapper = mapper
        self._calls = calls
        self._spreads = spreads
        self._file = file
        self._size = calls.batch_size or 1
        self._answer = b""

    def records(self, records: Iterator[tuple[int, Any]]) -> Iterator[Numbered]:
        """Yield each record, once `replay` has its answer. Raises BatchFailed."""
        answered = self._from_memo if self._calls.is_memoized else self._in_batches
        for numbered, answer in answered(map(Numbered._make, records)):
            self._answer = answer
            yield numbered

    def replay(self, *_record: Any) -> Any:
        """Do as the mapper did on the record that was yielded last."""
        answer = values.unpack(self._answer)
        if isinstance(answer, str):
            raise BadRecord(answer)
        return list(map(values.unpack, answer))

    def _in_batches(self, records: Iterator[Numbered]) -> Iterator[tuple[Numbered, bytes]]:
        while batch := list(islice(records, self._size)):
            yield from zip(batch, self._ask(batch), strict=True)

    def _from_memo(self, records: Iterator[Numbered]) -> Iterator[tuple[Numbered, bytes]]:
        memo = memos.current()
        code = memo and memo.options.fingerprints.get(self._mapper.__qualname__)
        if not (memo and code):
            raise RunError("@memoized must be on a mapper that the job's class defines.")
        prefix = values.pack((code, self._file if memo.options.knows_files else ""))
        while window := list(islice(records, max(1, LOOKED_UP_AT_ONCE // self._size) * self._size)):
            keys = [xxhash.xxh3_128_digest(prefix + values.pack(each.record)) for each in window]
            known = memo.look_up(set(keys))
            firsts: dict[bytes, Numbered] = {}
            for key, numbered in zip(keys, window, strict=True):
                firsts.setdefault(key, numbered)
            missing = (key for key in firsts if key not in known)
            for key, numbered in zip(keys, window, strict=True):
                if key not in known:
                    batch = {each: firsts[each] for each in islice(missing, self._size)}
                    known |= self._pay(memo, batch)
                yield numbered, known[key]

    def _pay(self, memo: memos.Memo, batch: dict[bytes, Numbered]) -> dict[bytes, bytes]:
        """Return a batch's answers. The mapper is asked for those that no other task has by now."""
        answers = memo.claim(batch)
        wanted = [key for key in batch if key not in answers]
        for key, answer in zip(wanted, self._ask([batch[key] for key in wanted]), strict=True):
            answers[key] = answer
            memo.add(key, answer)
        memo.save_if_due()
        return answers

    def _ask(self, batch: list[Numbered]) -> Iterator[bytes]:
        """Yield an answer for each record. A batch with a bad record is halved to find that."""
        if not batch:
            return
        try:
            answers = self._answers([each.record for each in batch])
        except BadRecord as error:
            if len(batch) > 1:
                yield from self._ask(batch[: len(batch) // 2])
                yield from self._ask(batch[len(batch) // 2 :])
                return
            answers = [values.pack(str(error))]
        except Exception as error:
            raise BatchFailed(batch) from error
        yield from answers

    def _answers(self, records: list[Any]) -> list[bytes]:
        count = len(records)
        yielded = items_of(self._mapper(*self._arguments(records)))
        if not (self._calls.batch_size and self._calls.is_memoized):
            # All that a batch yields counts as its first record's.
            return [_packed(yielded), *[_packed(iter(()))] * (count - 1)]
        answers = [_packed(iter(() if each is None else [each])) for each in yielded]
        if len(answers) != count:
            raise values.Unsupported(
                f"It yielded {len(answers):,} for a list of {count:,}. A batched, memoized mapper "
                "must yield one result for each record, in order, or None where there is none."
            )
        return answers

    def _arguments(self, records: list[Any]) -> Sequence[Any]:
        """A batched mapper of several arguments gets a list for each."""
        if not self._calls.batch_size:
            return records[0] if self._spreads else records
        return list(map(list, zip(*records, strict=True))) if self._spreads else [records]


def _packed(yielded: Iterator[Any]) -> bytes:
    """Each item is packed as it comes, since the mapper may change it afterwards."""
    return values.pack(tuple(map(values.pack, yielded)))
