"""report.html: one self-contained page about a run.

Only `tag` makes markup, and it cuts and escapes every plain string that it is given. With a limit on every list, that
keeps the page inert and under 1 MB. A template engine would take longer to load than a small job takes to run.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import TypeAlias

from engine import counters as names
from engine.counters import Counters, summed
from engine.reading.paths import shown
from engine.store.output import COUNTERS, REJECTED, RUN
from engine.views.chart import Chart
from engine.views.record import InputRecord, ResultRecord, RunRecord, TaskRecord
from engine.views.terminal import count, printable, size

POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?")
STAGE_ROLES = {
    "split": "Cuts the input at record ends",
    "map": "Turns each split into keys and values",
    "shuffle": "Gathers a partition from every map",
    "reduce": "Makes rows of each key’s values",
    "hadoop": "Maps, shuffles and reduces on the cluster",
    "merge": "Writes the rows in key order",
}

LONGEST_TEXT, LONGEST_LABEL, LONGEST_CARD = 300, 80, 12
SHOWN_LINES, SHOWN_COLUMNS, SHOWN_BARS, SHOWN_CARDS = 20, 20, 50, 31
SHOWN_READINGS, SHOWN_FILES, SHOWN_OPTIONS, SHOWN_GROUPS, SHOWN_COUNTERS = 51, 5, 40, 12, 30
SHOWN_TASKS, LABELLED_PARTITIONS = 700, 12
# A key is heavy if it has this many values, this share of them all, and this many times what the other keys average.
HEAVY_VALUES, HEAVY_SHARE, HEAVY_RATIO = 1000, 0.01, 10


class Html(str):
    """Markup. Whatever is joined to it or formatted from it is a plain string again, and so is escaped."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(selector: str, *content: Content, **attributes: str) -> Html:
    """An element, named as in CSS.

    >>> tag("p.note", "a < b")
    '<p class="note">a &lt; b</p>'
    """
    name, *classes = selector.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    pairs = "".join(f' {key.replace("_", "-")}="{escape(_cut(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{pairs}>" + ("" if name in ("meta", "wbr") else f"{_markup(content)}</{name}>"))


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(_cut(content), quote=False)
    return "".join(map(_markup, content or ()))


def _cut(text: object, longest: int = LONGEST_TEXT) -> str:
    line = printable(str(text)[: longest + 1]).replace("\n", "\\n")
    return line if len(line) <= longest else line[: longest - 1] + "…"


def render(record: RunRecord) -> str:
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
        _row(_result(record.result, record.notes), _chart(record.result.chart)),
        _inputs(record.inputs),
        _rejected(record, counters[names.REJECTED]),
        _stages(record),
        _timeline(record),
        _row(_partitions(record.tasks), _heavy_keys(record.heavy_keys, counters)),
        _row(_counters(record), _options(record.options)),
    )
    body = tag("body", _header(record, counters), main, tag("footer", f"{record.generator} {record.version}"))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _header(record: RunRecord, counters: Counters) -> Html:
    where = f"on Hadoop ({record.application})" if record.application else "locally"
    figures = {
        "Records read": f"{counters[names.MAP_INPUT]:,}",
        "Keys": f"{counters[names.REDUCE_GROUPS]:,}",
        "Result rows": f"{record.result.rows:,}",
        "Time": _duration(record.seconds),
    }
    return tag(
        "header",
        tag("h1", record.job),
        _aside(f"Ran {where}, {record.started[:19].replace('T', ' at ')} {record.started[19:]}"),
        tag(
            "dl.figures",
            (tag("div", tag("dt", name), tag("dd", figure)) for name, figure in figures.items()),
            tag("div.warning", tag("dt", "Rejected"), tag("dd", f"{bad:,}"))
            if (bad := counters[names.REJECTED])
            else None,
        ),
    )


def _result(result: ResultRecord, notes: list[str]) -> Html:
    rows = [[_cut(cell, LONGEST_LABEL) for cell in row[:SHOWN_COLUMNS]] for row in result.first_rows[:SHOWN_LINES]]
    columns = [_cut(name, LONGEST_LABEL) for name in result.columns[:SHOWN_COLUMNS]]
    extent = f"The first {len(rows)} of " * (0 < len(rows) < result.rows) + count(result.rows, "row")
    return _section(
        "Result",
        _aside(f"{extent} in ", _path(result.path)),
        _table(columns, rows) if rows else None,
        tag("p.empty", "The job made no rows.") if not rows and not result.rows else None,
        _more(len(result.columns) - SHOWN_COLUMNS, "column"),
        _list(notes, "note"),
    )


def _chart(chart: Chart | None) -> Html | None:
    if not chart or not (chart.bars or chart.grid):
        return None
    return _section(str(chart.title), _bars(chart.bars, _number) if chart.bars else _grid(chart.grid))


def _inputs(inputs: list[InputRecord]) -> Html:
    def reading(each: InputRecord) -> Html:
        files = [tag("li", _path(name)) for name in each.names[:SHOWN_FILES]]
        return tag(
            "div.reading",
            tag("div", tag("ul", files), _more(each.files - len(files), "file")),
            tag("div", tag("p", each.read_as), _aside(f"{count(each.files, 'file')}, {size(each.size)}")),
        )

    return _section(
        "Input",
        map(reading, inputs[:SHOWN_READINGS]) if inputs else tag("p.empty", "No files were read here."),
        _more(sum(each.files for each in inputs[SHOWN_READINGS:]), "file"),
    )


def _rejected(record: RunRecord, total: int) -> Html | None:
    if not (first := record.first_rejected[:SHOWN_LINES]) and not total:
        return None
    return _section(
        "Rejected records",
        _aside(f"{count(max(total, len(first)), 'record')} left out of the result. See ", _path(REJECTED), "."),
        (
            tag(
                "div.rejected",
                tag("p", _path(f"{each.file}:{each.line}"), " ", each.reason),
                tag("samp", each.text),
            )
            for each in first
        ),
        _more(total - len(first), "record") if first else None,
    )


def _stages(record: RunRecord) -> Html:
    def node(stage: str, tasks: list[TaskRecord]) -> Html:
        reused = sum(task.reused for task in tasks)
        tally = {"ran": len(tasks) - reused, "reused": reused}
        return tag(
            f"li.{stage}",
            tag("h3", stage.title()),
            _aside(STAGE_ROLES[stage]),
            tag("p.tally", ", ".join(f"{number:,} {fate}" for fate, number in tally.items() if number)),
            tag(
                "div.tasks.many" if len(tasks) > 40 else "div.tasks",
                (tag("i.reused" if task.reused else "i") for task in tasks[:SHOWN_TASKS]),
            ),
        )

    reuse = "Hollow tasks were reused: an earlier run did them with the same input, code and options."
    return _section(
        "Stages",
        tag("ol.dag", (node(*each) for each in _by_stage(record.tasks).items())),
        _aside(reuse) if any(task.reused for task in record.tasks) else None,
        [tag("h3", "Why it ran"), _list(record.reasons, "reason")] if record.reasons else None,
    )


def _timeline(record: RunRecord) -> Html:
    ran = sorted((task for task in record.tasks if not task.reused), key=lambda task: -(task.seconds or 0))
    end = max(record.seconds, 0.001, *(_span(task)[1] for task in ran))

    def bar(task: TaskRecord) -> Html:
        start, stop = _span(task)
        return tag("i", style=_place(start, stop, end), title=f"{task.stage} {task.index}: {_duration(stop - start)}")

    def track(stage: str, tasks: list[TaskRecord]) -> Html:
        spans = list(map(_span, tasks))
        return tag(
            f"div.track.{stage}",
            tag("span", stage.title()),
            tag("div.lanes", (tag("div", map(bar, lane)) for lane in _lanes(tasks))),
            tag("span.value", _duration(max(stop for _, stop in spans) - min(start for start, _ in spans))),
        )

    return _section(
        "Timeline",
        _aside(f"The longest task was {ran[0].stage} {ran[0].index}, at {_duration(ran[0].seconds or 0)}.")
        if ran
        else None,
        (track(*each) for each in _by_stage(ran[:SHOWN_TASKS]).items()),
        tag("div.track", tag("span"), _axis("0", _duration(end / 2), _duration(end))),
        _more(len(ran) - SHOWN_TASKS, "short task", RUN),
    )


def _by_stage(tasks: Sequence[TaskRecord]) -> dict[str, list[TaskRecord]]:
    return {stage: found for stage in STAGE_ROLES if (found := [task for task in tasks if task.stage == stage])}


def _span(task: TaskRecord) -> tuple[float, float]:
    start = max(0, task.start or 0)
    return start, start + (task.seconds or 0)


def _lanes(tasks: list[TaskRecord]) -> list[list[TaskRecord]]:
    """As few lanes as keep tasks that ran at the same time apart."""
    lanes: dict[int, list[TaskRecord]] = {}
    ends: dict[int, float] = {}
    for task in sorted(tasks, key=_span):
        start, stop = _span(task)
        free = next((lane for lane, end in ends.items() if end <= start + 0.001), len(ends))  # Times are rounded.
        lanes.setdefault(free, []).append(task)
        ends[free] = stop
    return list(lanes.values())


def _partitions(tasks: list[TaskRecord]) -> Html | None:
    if not (sizes := [task.size for task in tasks if task.stage == "shuffle"]):
        return None
    largest, extent = max(sizes), f"{size(sum(sizes))} in {count(len(sizes), 'partition')}."
    if len(sizes) > 1 and largest:
        extent += f" The largest, {size(largest)}, is {largest * len(sizes) / sum(sizes):.1f} times the average."
    if len(sizes) <= LABELLED_PARTITIONS:
        bars = _bars([(f"Partition {index}", each) for index, each in enumerate(sizes)], size)
        return _section("Partition sizes", _aside(extent), tag("div.shuffle", bars))
    columns = [
        tag("i", style=f"height:{each / (largest or 1):.1%}", title=f"{index}: {size(each)}")
        for index, each in enumerate(sizes[:SHOWN_TASKS])
    ]
    axis = _axis("Partition 0", str(len(columns) - 1))
    return _section("Partition sizes", _aside(extent), tag("div.columns.shuffle", columns), axis)


def _heavy_keys(keys: list[tuple[str, int]], counters: Counters) -> Html | None:
    total, heaviest = counters[names.REDUCE_INPUT], max((values for _, values in keys), default=0)
    usual = (total - heaviest) / max(1, counters[names.REDUCE_GROUPS] - 1)
    if not total or heaviest < max(HEAVY_VALUES, HEAVY_SHARE * total, HEAVY_RATIO * usual):
        return None
    return _section(
        "Heaviest keys",
        _aside(
            f"One key has {heaviest / total:.0%} of the values that reached the reducers. "
            "A key goes to one reducer, so more partitions will not spread it."
        ),
        tag("div.reduce", _bars(keys, _number)),
    )


def _counters(record: RunRecord) -> Html:
    def lines() -> Iterator[Html]:
        for group, counters in groups:
            yield tag("dt", _cut(group, LONGEST_LABEL))
            yield from (tag("dd", f"{_cut(name, LONGEST_LABEL)}=", tag("b", str(number))) for name, number in counters)

    groups = [(group, [*each.items()][:SHOWN_COUNTERS]) for group, each in [*record.counters.items()][:SHOWN_GROUPS]]
    total = sum(map(len, record.counters.values()))
    return _section(
        "Counters",
        tag("div.counters", tag("p", f"Counters: {total}"), tag("dl", lines())),
        _more(total - sum(len(counters) for _, counters in groups), "counter", COUNTERS),
    )


def _options(options: dict[str, str]) -> Html | None:
    given = [(f"--{name.replace('_', '-')}", value) for name, value in options.items() if value]
    rows = ([tag("dt", _cut(name, LONGEST_LABEL)), tag("dd", value)] for name, value in given[:SHOWN_OPTIONS])
    more = _more(len(given) - SHOWN_OPTIONS, "option", RUN)
    return _section("Options", tag("dl.options", rows), more) if given else None


def _bars(bars: Sequence[tuple[str, float]], label: Callable[[float], str]) -> Content:
    """Bars from a common zero. A value that is null or not finite has a label and no bar."""
    values = [math.nan if value is None else float(value) for _, value in bars[:SHOWN_BARS]]
    finite = [0, *filter(math.isfinite, values)]
    low, high = min(finite), max(finite)

    def bar(value: float) -> Html | None:
        if not value or not math.isfinite(value):
            return None
        place = _place(min(0, value) - low, max(0, value) - low, high - low)
        return tag("i.negative" if value < 0 else "i", style=place)

    rows = (
        [tag("span", _cut(name, LONGEST_LABEL)), tag("div", bar(value)), tag("span.value", label(value))]
        for (name, _), value in zip(bars, values, strict=False)
    )
    return tag("div.bars", rows), _more(len(bars) - SHOWN_BARS, "bar")


def _grid(grid: Sequence[tuple[str, list[tuple[str, bool]]]]) -> Content:
    def row(label: str, cells: list[tuple[str, bool]]) -> Content:
        cards = (tag("span" if is_set else "s", _cut(name, LONGEST_CARD)) for name, is_set in cells[:SHOWN_CARDS])
        return tag("b", _cut(label, LONGEST_LABEL)), tag("div", cards, "…" * (len(cells) > SHOWN_CARDS))

    rows = (row(*each) for each in grid[:SHOWN_LINES])
    return tag("div.grid", rows), _more(len(grid) - SHOWN_LINES, "row"), _aside("A dashed outline is a gap.")


def _table(columns: list[str], rows: list[list[str]]) -> Html:
    width = max(len(columns), *map(len, rows))
    header, *body = ([*row, *[""] * (width - len(row))] for row in (columns, *rows))
    kinds = [".value" * all(map(NUMBER.fullmatch, filter(None, column))) for column in zip(*body, strict=True)]

    def line(cell: str, row: list[str]) -> Html:
        # The last column wraps, and often holds a list with no spaces to wrap at.
        first, *items = row[-1].split(",")
        texts: list[Content] = [*row[:-1], [first, *((",", tag("wbr"), item) for item in items)]]
        return tag("tr", (tag(cell + kind, text) for kind, text in zip(kinds, texts, strict=True)))

    table = tag("table", tag("thead", line("th", header)), tag("tbody", (line("td", row) for row in body)))
    return tag("div.scroll", table)


def _section(title: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), content)


def _row(*sections: Html | None) -> Html | None:
    return tag("div.row", sections) if any(sections) else None


def _list(lines: list[str], noun: str) -> Content:
    items = [tag("li", str(line)) for line in lines[:SHOWN_LINES]]
    return tag("ul.lines", items) if items else None, _more(len(lines) - SHOWN_LINES, noun)


def _aside(*content: Content) -> Html:
    return tag("p.aside", content)


def _more(number: int, noun: str, file: str = "") -> Html | None:
    return _aside(f"… and {count(number, f'more {noun}')}", file and f" in {file}") if number > 0 else None


def _axis(*labels: str) -> Html:
    return tag("div.axis", (tag("span", label) for label in labels))


def _path(path: str) -> Html:
    """A long path loses its start, since its end says more."""
    text = printable(shown(path))
    return tag("code", text if len(text) <= LONGEST_LABEL else "…" + text[1 - LONGEST_LABEL :])


def _place(start: float, stop: float, whole: float) -> str:
    return f"left:{start / whole:.2%};width:{(stop - start) / whole:.2%}"


def _number(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
