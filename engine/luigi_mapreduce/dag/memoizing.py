"""Which of a job's methods are batched or memoized, and all that a memoized one depends on."""

from typing import Any

from luigi_mapreduce.kernels.record.costly import Calls, calls_of

SETUP = ("init_hadoop", "init_mapper", "version")
"""What bears on every answer of a mapper, beside its own code."""
# Code that waits between calls asks the clock, and a new release of ours changes no answer.
NO_BEARING = ("today's date", "luigi-mapreduce")


def decorated_methods(job: Any) -> dict[str, Calls]:
    """Return the job's methods that have `@batched` or `@memoized`, by name."""
    classes = reversed(type(job).__mro__)
    members = {name: each for kind in classes for name, each in vars(kind).items()}
    return {name: calls for name, each in members.items() if (calls := calls_of(each))}


def memoized_methods(job: Any) -> list[str]:
    """Return the names of the job's methods that have `@memoized`."""
    return [name for name, calls in decorated_methods(job).items() if calls.is_memoized]
