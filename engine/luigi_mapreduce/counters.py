"""Counters, under Hadoop's group and counter names."""

from collections import Counter
from collections.abc import Iterable

Name = tuple[str, str]
Counters = Counter[Name]
"""A job's counters, as `notes` gets them: a `collections.Counter` keyed by `(group, name)`."""
Grouped = dict[str, dict[str, int]]

FRAMEWORK = "Map-Reduce Framework"
MAP_INPUT = FRAMEWORK, "Map input records"
MAP_OUTPUT = FRAMEWORK, "Map output records"
COMBINE_INPUT = FRAMEWORK, "Combine input records"
COMBINE_OUTPUT = FRAMEWORK, "Combine output records"
REDUCE_GROUPS = FRAMEWORK, "Reduce input groups"
REDUCE_INPUT = FRAMEWORK, "Reduce input records"
REDUCE_OUTPUT = FRAMEWORK, "Reduce output records"
SPILLED = FRAMEWORK, "Spilled Records"
BYTES_READ = "File Input Format Counters", "Bytes Read"
BYTES_WRITTEN = "File Output Format Counters", "Bytes Written"
MAP_TASKS = "Job Counters", "Launched map tasks"
REDUCE_TASKS = "Job Counters", "Launched reduce tasks"

INPUT = "Input"
REJECTED = INPUT, "Rejected records"
NO_VALUE = INPUT, "Empty or absent values"

ALWAYS_SHOWN = (
    *(MAP_TASKS, REDUCE_TASKS, MAP_INPUT, MAP_OUTPUT, COMBINE_INPUT, COMBINE_OUTPUT),
    *(REDUCE_GROUPS, REDUCE_INPUT, REDUCE_OUTPUT, SPILLED, BYTES_READ, BYTES_WRITTEN),
)


def grouped(counters: Counters, always: Iterable[Name] = ()) -> Grouped:
    """The shape of counters.json, in an order that does not depend on which task counted first."""
    groups: Grouped = {}
    for group, name in (*always, *sorted(counters)):
        groups.setdefault(group, {})[name] = counters[group, name]
    return groups


def summed(parts: Iterable[Grouped]) -> Counters:
    """The total of several tasks' counters."""
    total = Counters()
    for part in parts:
        total.update(
            {(group, name): n for group, names in part.items() for name, n in names.items()}
        )
    return total
