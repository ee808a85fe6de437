"""The few lines that end a run."""

from collections.abc import Iterator

from luigi_mapreduce import counters as names
from luigi_mapreduce.counters import summed
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.storage.output import REJECTED, REPORT, Output
from luigi_mapreduce.storage.record import InputRecord, RunRecord
from luigi_mapreduce.views.terminal import aligned, count, size

SHOWN_ROWS, SHOWN_READINGS = 10, 5


def summary(record: RunRecord, output: Output) -> Iterator[str]:
    """What was read, the first rows, what ran, and where the files are."""
    counters, result = summed([record.counters]), record.result
    yield from map(_input_line, record.inputs[:SHOWN_READINGS])
    if more := sum(each.files for each in record.inputs[SHOWN_READINGS:]):
        yield f"Read {count(more, 'more file')}: see the report."
    if unusual := record.counters.get(names.INPUT):
        yield "; ".join(f"{name}: {number:,}" for name, number in unusual.items())
    if result.first_rows:
        yield ""
        yield from aligned([result.columns, *result.first_rows[:SHOWN_ROWS]])
        yield from (
            [f"  … and {result.rows - SHOWN_ROWS:,} more"] if result.rows > SHOWN_ROWS else ()
        )
    yield ""
    yield from record.notes
    yield (
        f"Map {counters[names.MAP_INPUT]:,} records in, {counters[names.MAP_OUTPUT]:,} out; "
        f"reduce {counters[names.REDUCE_GROUPS]:,} keys in, "
        f"{counters[names.REDUCE_OUTPUT]:,} rows out."
    )
    ran = ", ".join(f"{stage.ran} {name}" for name, stage in record.stages.items() if stage.ran)
    reused = ", ".join(
        f"{stage.reused} {name}" for name, stage in record.stages.items() if stage.reused
    )
    where = f" on {record.cluster}" if record.cluster else ""
    yield f"Ran {ran} in {record.seconds:.1f} s{where}" + (f"; reused {reused}." if reused else ".")
    if counters[names.REJECTED]:
        yield f"Rejected: {shown(output.folder / REJECTED)}"
    yield f"Result: {shown(result.path)} ({count(result.rows, 'row')})"
    yield f"Report: {shown(output.folder / REPORT)}"


def brief_summary(record: RunRecord, output: Output, warnings: list[str]) -> Iterator[str]:
    """One line with none of the data, for a log. Only a warning adds another."""
    dates = [value for _, value in output.dates]
    name = " ".join([record.job, *dates])
    maps = record.stages["map"]
    parts = [
        f"{name} wrote {count(record.result.rows, 'row')} to {shown(record.result.path)} "
        f"in {record.seconds:.1f} s",
        f"ran {maps.ran:,} of {count(maps.ran + maps.reused, 'map')}",
    ]
    if record.cluster:
        parts[-1] += f" on {record.cluster}"
    if rejected := summed([record.counters])[names.REJECTED]:
        parts.append(f"{count(rejected, 'bad record')} in {shown(output.folder / REJECTED)}")
    if notes := len(record.notes) - len(warnings):
        parts.append(f"{count(notes, 'note')} in {shown(output.folder / REPORT)}")
    yield "; ".join(parts) + "."
    yield from (f"{name}: {warning}" for warning in warnings)


def _input_line(record: InputRecord) -> str:
    first = record.names[0].replace("\n", "\\n")
    files = first if record.files == 1 else f"{first} and {count(record.files - 1, 'more file')}"
    return f"Read {files} ({size(record.size)})" + (f": {record.read_as}" if record.read_as else "")
