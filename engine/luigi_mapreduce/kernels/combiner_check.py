"""Telling whether two answers differ by more than float rounding."""

import math
from typing import Any

from luigi_mapreduce.formats.write import tsv


def agree(one: Any, other: Any) -> bool:
    """Objects that Python cannot compare are judged by what would be written of them."""
    one, other = tsv.plain(one), tsv.plain(other)
    if isinstance(one, float) or isinstance(other, float):
        numbers = isinstance(one, int | float) and isinstance(other, int | float)
        return numbers and (
            math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-6) or (one != one and other != other)
        )
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(agree, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(
            agree(value, other[key]) for key, value in one.items()
        )
    return bool(one == other) or (type(one) is type(other) and str(one) == str(other))
