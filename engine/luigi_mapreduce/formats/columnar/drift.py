"""Columns whose type differs from one file of an input to another.

Where one type is sure to hold them all, a frame job gets that type from every file. Otherwise each
file keeps its own, for the mapper to cast, and `frames.joined` unifies or refuses what is left.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping

import polars as pl

from luigi_mapreduce import dtypes
from luigi_mapreduce.storage.paths import shown

SHOWN_COLUMNS = 3


def pack_types(types: Mapping[str, pl.DataType]) -> bytes:
    """Return a file's column types in the form in which a plan stores them."""
    return pickle.dumps(types)


class Drift:
    """The types that the typed files of one input give each column."""

    def __init__(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Each file is given as its path and its packed types."""
        self._first_files: dict[bytes, str] = {}
        self._schemas: dict[bytes, dict[str, pl.DataType]] = {}
        # For each column, the first file that has it in each type.
        self._seen: dict[str, dict[pl.DataType, str]] = defaultdict(dict)
        for path, packed in files:
            if packed and packed not in self._schemas:
                self._schemas[packed], self._first_files[packed] = pickle.loads(packed), path
                for name, dtype in self._schemas[packed].items():
                    if dtype != pl.Null:
                        self._seen[name].setdefault(dtype, path)
        self._wider = {packed: self._widen(types) for packed, types in self._schemas.items()}

    def wider(self, packed: bytes) -> dict[str, pl.DataType]:
        """Return the types that a file's columns take in place of their own."""
        return self._wider.get(packed, {})

    def describe(self, column: str) -> str:
        """Name the files that disagree on a column or, if the mapper has renamed it, on any."""
        has_it = {column in self._schemas[key]: path for key, path in self._first_files.items()}
        if len(has_it) > 1 and _surely_common(self._seen[column]):
            return f"\nIt is in {shown(has_it[True])}, and not in {shown(has_it[False])}."
        disputed = [name for name, types in self._seen.items() if not _surely_common(types)]
        sentences = []
        for name in [column] if column in disputed else disputed[:SHOWN_COLUMNS]:
            places = (f"{dtype} in {shown(path)}" for dtype, path in self._seen[name].items())
            sentences.append(f"\nIn the input, {name!r} is {' and '.join(places)}.")
        return "".join(sentences)

    def _widen(self, types: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        wider = {}
        for name, own in types.items():
            seen = self._seen.get(name, {})
            if own == pl.Null and seen:
                wider[name] = dtypes.common_of(seen) or next(iter(seen))
            elif len(seen) > 1 and (common := _surely_common(seen)) and common != own:
                wider[name] = common
        return wider


def _surely_common(types: Mapping[pl.DataType, str]) -> pl.DataType | None:
    common = dtypes.common_of(types)
    return common if common and all(dtypes.always_fits(each, common) for each in types) else None
