"""HTML elements, and the parts of a page that are made of them.

Only `tag` makes markup, and it cuts and escapes every plain string that it is given. A template
engine would take longer to load than a small job takes to run.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TypeAlias

from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.views.terminal import count, printable

NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?")
LONGEST_TEXT, LONGEST_LABEL, LONGEST_CARD = 300, 80, 12
SHOWN_LINES, SHOWN_COLUMNS, SHOWN_BARS, SHOWN_CARDS = 20, 20, 50, 31


class Html(str):
    """Markup. What is joined to it or formatted from it is a plain string again, and is escaped."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(selector: str, *content: Content, **attributes: str) -> Html:
    """An element, named as in CSS.

    >>> tag("p.note", "a < b")
    '<p class="note">a &lt; b</p>'
    """
    name, *classes = selector.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    pairs = "".join(
        f' {key.replace("_", "-")}="{escape(cut(value))}"' for key, value in attributes.items()
    )
    return Html(
        f"<{name}{pairs}>" + ("" if name in ("meta", "wbr") else f"{_markup(content)}</{name}>")
    )


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(cut(content), quote=False)
    return "".join(map(_markup, content or ()))


def cut(text: object, longest: int = LONGEST_TEXT) -> str:
    line = printable(str(text)[: longest + 1]).replace("\n", "\\n")
    return line if len(line) <= longest else line[: longest - 1] + "…"


def bar_chart(bars: Sequence[tuple[str, float]], label: Callable[[float], str]) -> Content:
    """Bars from a common zero. A value that is null or not finite has a label and no bar."""
    values = [math.nan if value is None else float(value) for _, value in bars[:SHOWN_BARS]]
    finite = [0, *filter(math.isfinite, values)]
    low, high = min(finite), max(finite)

    def bar(value: float) -> Html | None:
        if not value or not math.isfinite(value):
            return None
        place = placed(min(0, value) - low, max(0, value) - low, high - low)
        return tag("i.negative" if value < 0 else "i", style=place)

    rows = (
        [
            tag("span", cut(name, LONGEST_LABEL)),
            tag("div", bar(value)),
            tag("span.value", label(value)),
        ]
        for (name, _), value in zip(bars, values, strict=False)
    )
    return tag("div.bars", rows), more(len(bars) - SHOWN_BARS, "bar")


def card_grid(grid: Sequence[tuple[str, list[tuple[str, bool]]]]) -> Content:
    def row(label: str, cells: list[tuple[str, bool]]) -> Content:
        cards = (
            tag("span" if is_set else "s", cut(name, LONGEST_CARD))
            for name, is_set in cells[:SHOWN_CARDS]
        )
        return tag("b", cut(label, LONGEST_LABEL)), tag(
            "div", cards, "…" * (len(cells) > SHOWN_CARDS)
        )

    rows = (row(*each) for each in grid[:SHOWN_LINES])
    return (
        tag("div.grid", rows),
        more(len(grid) - SHOWN_LINES, "row"),
        aside("A dashed outline is a gap."),
    )


def table(columns: list[str], rows: list[list[str]]) -> Html:
    width = max(len(columns), *map(len, rows))
    header, *body = ([*row, *[""] * (width - len(row))] for row in (columns, *rows))
    kinds = [
        ".value" * all(map(NUMBER.fullmatch, filter(None, column)))
        for column in zip(*body, strict=True)
    ]

    def line(cell: str, row: list[str]) -> Html:
        # The last column wraps, and often holds a list with no spaces to wrap at.
        first, *items = row[-1].split(",")
        texts: list[Content] = [*row[:-1], [first, *((",", tag("wbr"), item) for item in items)]]
        return tag("tr", (tag(cell + kind, text) for kind, text in zip(kinds, texts, strict=True)))

    whole = tag(
        "table", tag("thead", line("th", header)), tag("tbody", (line("td", row) for row in body))
    )
    return tag("div.scroll", whole)


def row_size(row: list[str]) -> int:
    """Return at least the bytes that a row takes in a `table`."""
    cells = sum(len(escape(text).encode()) + len('<td class="value"></td>') for text in row)
    return cells + len("<tr></tr>") + len("<wbr>") * "".join(row[-1:]).count(",")


def section(title: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), content)


def side_by_side(*sections: Html | None) -> Html | None:
    return tag("div.row", sections) if any(sections) else None


def bullets(lines: list[str], noun: str) -> Content:
    items = [tag("li", str(line)) for line in lines[:SHOWN_LINES]]
    return tag("ul.lines", items) if items else None, more(len(lines) - SHOWN_LINES, noun)


def aside(*content: Content) -> Html:
    return tag("p.aside", content)


def more(number: int, noun: str, file: str = "") -> Html | None:
    return (
        aside(f"… and {count(number, f'more {noun}')}", file and f" in {file}")
        if number > 0
        else None
    )


def axis(*labels: str) -> Html:
    return tag("div.axis", (tag("span", label) for label in labels))


def file_path(path: str) -> Html:
    """A long path loses its start, since its end says more."""
    text = printable(shown(path))
    return tag("code", text if len(text) <= LONGEST_LABEL else "…" + text[1 - LONGEST_LABEL :])


def placed(start: float, stop: float, whole: float) -> str:
    return f"left:{start / whole:.2%};width:{(stop - start) / whole:.2%}"


def figure_text(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
