"""report.html: one self-contained page about a run. Limits on its lists keep it under 1 MB."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from luigi_mapreduce import counters as names
from luigi_mapreduce.counters import Counters, summed
from luigi_mapreduce.storage.chart import Chart
from luigi_mapreduce.storage.output import COUNTERS, REJECTED, RUN
from luigi_mapreduce.storage.record import InputRecord, ResultRecord, RunRecord, TaskRecord
from luigi_mapreduce.views.markup import (
    LONGEST_LABEL,
    SHOWN_COLUMNS,
    SHOWN_LINES,
    Html,
    aside,
    axis,
    bar_chart,
    bullets,
    card_grid,
    cut,
    duration,
    figure_text,
    file_path,
    more,
    placed,
    row_size,
    section,
    side_by_side,
    table,
    tag,
)
from luigi_mapreduce.views.terminal import count, size

WORKBOOK = "result.xlsx"
POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
STAGE_ROLES = {
    "split": "Cuts the input at record ends",
    "map": "Turns each split into keys and values",
    "shuffle": "Gathers a partition from every map",
    "reduce": "Makes rows of each key’s values",
    "hadoop": "Maps, shuffles and reduces on the cluster",
    "merge": "Writes the rows in key order",
}

SHOWN_READINGS, SHOWN_FILES, SHOWN_OPTIONS, SHOWN_GROUPS, SHOWN_COUNTERS = 51, 5, 40, 12, 30
RESULT_BYTES = 250_000
SHOWN_TASKS, LABELLED_PARTITIONS = 700, 12
# A key is heavy if it has this many values, this share of them all, and this many times what the
# other keys average.
HEAVY_VALUES, HEAVY_SHARE, HEAVY_RATIO = 1000, 0.01, 10


def render(record: RunRecord, worked_record: Sequence[str] = ()) -> str:
    """Return the page. `worked_record` holds the lines of a trace."""
    counters = summed([record.counters])
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{record.job}: run report"),
        tag("style", Html(Path(__file__).with_suffix(".css").read_text("utf-8"))),
    )
    main = tag(
        "main",
        _result(record.result, record.notes, record.files),
        _chart(record.result.chart),
        _inputs(record.inputs),
        _rejected(record, counters[names.REJECTED]),
        _stages(record),
        _worked_record(worked_record),
        _timeline(record),
        side_by_side(_partitions(record.tasks), _heavy_keys(record.heavy_keys, counters)),
        side_by_side(_counters(record), _options(record.options)),
    )
    body = tag(
        "body",
        _header(record, counters),
        main,
        tag("footer", f"{record.generator} {record.version}"),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _header(record: RunRecord, counters: Counters) -> Html:
    where = f"on {record.cluster}" if record.cluster else "locally"
    figures = {
        "Records read": f"{counters[names.MAP_INPUT]:,}",
        "Keys": f"{counters[names.REDUCE_GROUPS]:,}",
        "Result rows": f"{record.result.rows:,}",
        "Time": duration(record.seconds),
    }
    return tag(
        "header",
        tag("h1", record.job),
        aside(f"Ran {where}, {record.started[:19].replace('T', ' at ')} {record.started[19:]}"),
        tag(
            "dl.figures",
            (tag("div", tag("dt", name), tag("dd", figure)) for name, figure in figures.items()),
            tag("div.warning", tag("dt", "Rejected"), tag("dd", f"{bad:,}"))
            if (bad := counters[names.REJECTED])
            else None,
        ),
    )


def _result(result: ResultRecord, notes: list[str], files: list[str]) -> Html:
    """Show every row that the record holds if that is all of them, and else the first few."""
    is_whole = len(result.first_rows) >= result.rows
    first_rows = result.first_rows if is_whole else result.first_rows[:SHOWN_LINES]
    rows, room = [], RESULT_BYTES
    for row in first_rows:
        rows.append([cut(cell, LONGEST_LABEL) for cell in row[:SHOWN_COLUMNS]])
        room -= row_size(rows[-1])
        if room < 0:
            break
    columns = [cut(name, LONGEST_LABEL) for name in result.columns[:SHOWN_COLUMNS]]
    extent = count(result.rows, "row")
    if 0 < len(rows) < result.rows:
        extent = f"The first {len(rows):,} of {extent}"
    workbooks = [name for name in files if name == WORKBOOK and not result.path.endswith(name)]
    in_excel = [(". For Excel, open ", file_path(name), " beside this page.") for name in workbooks]
    return section(
        "Result",
        aside(f"{extent} in ", file_path(result.path), in_excel),
        bullets(notes, "note"),
        table(columns, rows) if rows else None,
        tag("p.empty", "The job made no rows.") if not rows and not result.rows else None,
        more(len(result.columns) - SHOWN_COLUMNS, "column"),
    )


def _worked_record(lines: Sequence[str]) -> Html | None:
    if not lines:
        return None
    return section(
        "One record, step by step",
        aside("Give --trace to follow more records, or --trace-key to follow any key."),
        tag("div.trace", (tag("samp", line) for line in lines[:SHOWN_LINES])),
    )


def _chart(chart: Chart | None) -> Html | None:
    if not chart or not (chart.bars or chart.grid):
        return None
    return section(
        str(chart.title),
        bar_chart(chart.bars, figure_text) if chart.bars else card_grid(chart.grid),
    )


def _inputs(inputs: list[InputRecord]) -> Html:
    def reading(each: InputRecord) -> Html:
        files = [tag("li", file_path(name)) for name in each.names[:SHOWN_FILES]]
        return tag(
            "div.reading",
            tag("div", tag("ul", files), more(each.files - len(files), "file")),
            tag(
                "div",
                tag("p", each.read_as),
                aside(f"{count(each.files, 'file')}, {size(each.size)}"),
            ),
        )

    return section(
        "Input",
        map(reading, inputs[:SHOWN_READINGS])
        if inputs
        else tag("p.empty", "No files were read here."),
        more(sum(each.files for each in inputs[SHOWN_READINGS:]), "file"),
    )


def _rejected(record: RunRecord, total: int) -> Html | None:
    if not (first := record.first_rejected[:SHOWN_LINES]) and not total:
        return None
    return section(
        "Rejected records",
        aside(
            f"{count(max(total, len(first)), 'record')} left out of the result. See ",
            file_path(REJECTED),
            ".",
        ),
        (
            tag(
                "div.rejected",
                tag("p", file_path(f"{each.file}:{each.line}"), " ", each.reason),
                tag("samp", each.text),
            )
            for each in first
        ),
        more(total - len(first), "record") if first else None,
    )


def _stages(record: RunRecord) -> Html:
    def node(stage: str, tasks: list[TaskRecord]) -> Html:
        reused = sum(task.reused for task in tasks)
        fates = {"ran": len(tasks) - reused, "reused": reused}
        return tag(
            f"li.{stage}",
            tag("h3", stage.title()),
            aside(STAGE_ROLES[stage]),
            tag(
                "p.tally",
                ", ".join(f"{number:,} {fate}" for fate, number in fates.items() if number),
            ),
            tag(
                "div.tasks.many" if len(tasks) > 40 else "div.tasks",
                (tag("i.reused" if task.reused else "i") for task in tasks[:SHOWN_TASKS]),
            ),
        )

    reuse = (
        "Hollow tasks were reused: an earlier run did them with the same input, code and options."
    )
    return section(
        "Stages",
        tag("ol.dag", (node(*each) for each in _by_stage(record.tasks).items())),
        aside(reuse) if any(task.reused for task in record.tasks) else None,
        [tag("h3", "Why it ran"), bullets(record.reasons, "reason")] if record.reasons else None,
    )


def _timeline(record: RunRecord) -> Html:
    ran = sorted(
        (task for task in record.tasks if not task.reused), key=lambda task: -(task.seconds or 0)
    )
    end = max(record.seconds, 0.001, *(_span(task)[1] for task in ran))

    def bar(task: TaskRecord) -> Html:
        start, stop = _span(task)
        return tag(
            "i",
            style=placed(start, stop, end),
            title=f"{task.stage} {task.index}: {duration(stop - start)}",
        )

    def track(stage: str, tasks: list[TaskRecord]) -> Html:
        spans = list(map(_span, tasks))
        return tag(
            f"div.track.{stage}",
            tag("span", stage.title()),
            tag("div.lanes", (tag("div", map(bar, lane)) for lane in _lanes(tasks))),
            tag(
                "span.value",
                duration(max(stop for _, stop in spans) - min(start for start, _ in spans)),
            ),
        )

    longest = (
        f"The longest task was {task.stage} {task.index}, at {duration(task.seconds or 0)}."
        for task in ran[:1]
    )
    return section(
        "Timeline",
        aside(longest) if ran else None,
        (track(*each) for each in _by_stage(ran[:SHOWN_TASKS]).items()),
        tag("div.track", tag("span"), axis("0", duration(end / 2), duration(end))),
        more(len(ran) - SHOWN_TASKS, "short task", RUN),
    )


def _by_stage(tasks: Sequence[TaskRecord]) -> dict[str, list[TaskRecord]]:
    return {
        stage: found
        for stage in STAGE_ROLES
        if (found := [task for task in tasks if task.stage == stage])
    }


def _span(task: TaskRecord) -> tuple[float, float]:
    start = max(0, task.start or 0)
    return start, start + (task.seconds or 0)


def _lanes(tasks: list[TaskRecord]) -> list[list[TaskRecord]]:
    """As few lanes as keep tasks that ran at the same time apart."""
    lanes: dict[int, list[TaskRecord]] = {}
    ends: dict[int, float] = {}
    for task in sorted(tasks, key=_span):
        start, stop = _span(task)
        # Times are rounded to a millisecond.
        free = next((lane for lane, end in ends.items() if end <= start + 0.001), len(ends))
        lanes.setdefault(free, []).append(task)
        ends[free] = stop
    return list(lanes.values())


def _partitions(tasks: list[TaskRecord]) -> Html | None:
    if not (sizes := [task.size for task in tasks if task.stage == "shuffle"]):
        return None
    largest, extent = max(sizes), f"{size(sum(sizes))} in {count(len(sizes), 'partition')}."
    if len(sizes) > 1 and largest:
        ratio = largest * len(sizes) / sum(sizes)
        extent += f" The largest, {size(largest)}, is {ratio:.1f} times the average."
    if len(sizes) <= LABELLED_PARTITIONS:
        bars = bar_chart([(f"Partition {index}", each) for index, each in enumerate(sizes)], size)
        return section("Partition sizes", aside(extent), tag("div.shuffle", bars))
    columns = [
        tag("i", style=f"height:{each / (largest or 1):.1%}", title=f"{index}: {size(each)}")
        for index, each in enumerate(sizes[:SHOWN_TASKS])
    ]
    ends = axis("Partition 0", str(len(columns) - 1))
    return section("Partition sizes", aside(extent), tag("div.columns.shuffle", columns), ends)


def _heavy_keys(keys: list[tuple[str, int]], counters: Counters) -> Html | None:
    total, heaviest = counters[names.REDUCE_INPUT], max((values for _, values in keys), default=0)
    usual = (total - heaviest) / max(1, counters[names.REDUCE_GROUPS] - 1)
    if not total or heaviest < max(HEAVY_VALUES, HEAVY_SHARE * total, HEAVY_RATIO * usual):
        return None
    return section(
        "Heaviest keys",
        aside(
            f"One key has {heaviest / total:.0%} of the values that reached the reducers. "
            "A key goes to one reducer, so more partitions will not spread it."
        ),
        tag("div.reduce", bar_chart(keys, figure_text)),
    )


def _counters(record: RunRecord) -> Html:
    def lines() -> Iterator[Html]:
        for group, counters in groups:
            yield tag("dt", cut(group, LONGEST_LABEL))
            yield from (
                tag("dd", f"{cut(name, LONGEST_LABEL)}=", tag("b", str(number)))
                for name, number in counters
            )

    groups = [
        (group, [*each.items()][:SHOWN_COUNTERS])
        for group, each in [*record.counters.items()][:SHOWN_GROUPS]
    ]
    total = sum(map(len, record.counters.values()))
    return section(
        "Counters",
        tag("div.counters", tag("p", f"Counters: {total}"), tag("dl", lines())),
        more(total - sum(len(counters) for _, counters in groups), "counter", COUNTERS),
    )


def _options(options: dict[str, str]) -> Html | None:
    given = [(f"--{name.replace('_', '-')}", value) for name, value in options.items() if value]
    rows = (
        [tag("dt", cut(name, LONGEST_LABEL)), tag("dd", value)]
        for name, value in given[:SHOWN_OPTIONS]
    )
    rest = more(len(given) - SHOWN_OPTIONS, "option", RUN)
    return section("Options", tag("dl.options", rows), rest) if given else None
