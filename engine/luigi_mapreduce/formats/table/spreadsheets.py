"""The cells of .xlsx, .ods and .xls files, as text.

The XML is read here because no library gives a cell's format, shows a formula that was never calculated, and holds
only the rows that have something in them.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from io import StringIO
from posixpath import dirname, join, normpath
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile, is_zipfile

# Excel's numbered formats, by what matters of them here.
BUILT_IN = {9: "%", 10: "%", 46: "[h]"} | dict.fromkeys(
    [*range(14, 23), *range(27, 37), 45, 47, *range(50, 59)], "d"
)


@dataclass
class Sheet:
    """Rows and columns count from 0. Each of `merges` is a top row, a bottom row and a column."""

    rows: dict[int, list[str]] = field(default_factory=dict)
    merges: list[tuple[int, int, int]] = field(default_factory=list)
    uncalculated: list[tuple[int, int]] = field(default_factory=list)

    def put(self, row: int, column: int, text: str) -> None:
        """Set a cell, unless it has nothing in it."""
        if text.strip():
            cells = self.rows.setdefault(row, [])
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text


# A sheet's name, whether it is visible, and what loads it.
Sheets = Iterator[tuple[str, bool, Callable[[], Sheet]]]


def sheets_of(file: IO[bytes], shows_percent: bool) -> Sheets:
    """With `shows_percent`, a cell that shows 85% gives that, and not 0.85."""
    if file.read(2) != b"PK" or not is_zipfile(file):
        return _xls(file, shows_percent)
    archive = ZipFile(file)
    return (_ods if "content.xml" in archive.namelist() else _xlsx)(archive, shows_percent)


def _xlsx(archive: ZipFile, shows_percent: bool) -> Sheets:
    def links(part: str) -> dict[str, str]:
        """The parts that one refers to, by ID and by type."""
        found = fromstring(
            archive.read(join(dirname(part), "_rels", part.rpartition("/")[2] + ".rels"))
        )
        paths = {
            each: normpath(join(dirname(part), each.attrib["Target"])).lstrip("/") for each in found
        }
        return {
            each.attrib[key].rpartition("/")[2]: path
            for each, path in paths.items()
            for key in ("Id", "Type")
        }

    def parsed(path: str | None) -> Element:
        return (
            fromstring(archive.read(path)) if path in archive.namelist() and path else Element("")
        )

    book, parts = parsed(main := links("")["officeDocument"]), links(main)
    strings, styles = (
        list(map(_rich_text, parsed(parts.get("sharedStrings")))),
        parsed(parts.get("styles")),
    )
    codes = BUILT_IN | {
        int(each.attrib["numFmtId"]): each.attrib["formatCode"]
        for each in styles.iterfind("{*}numFmts/*")
    }
    formats = [
        codes.get(int(each.get("numFmtId", 0)), "") for each in styles.iterfind("{*}cellXfs/*")
    ] or [""]
    is_1904 = any(each.get("date1904") in ("1", "true") for each in book)
    # A program that writes formulas saves 0 for each, and asks the spreadsheet to calculate them all.
    placeholders = (
        ("", "0") if any(each.get("fullCalcOnLoad") in ("1", "true") for each in book) else ("",)
    )

    def load(path: str) -> Sheet:
        sheet, row = Sheet(), -1
        for _, element in iterparse(archive.open(path)):
            space, _, tag = element.tag.rpartition("}")
            if tag == "mergeCell":
                (top, left), (bottom, _) = map(
                    _position, (element.attrib["ref"].split(":") * 2)[:2]
                )
                sheet.merges.append((top, bottom, left))
            elif tag == "row":
                row, column = int(element.get("r", row + 2)) - 1, -1
                for cell in element.iter(space + "}c"):
                    column = (
                        _column(cell.attrib["r"].rstrip("0123456789"))
                        if "r" in cell.attrib
                        else column + 1
                    )
                    kind, text = cell.get("t", "n"), cell.findtext(space + "}v", "")
                    if kind == "n" and text in placeholders and cell.find(space + "}f") is not None:
                        sheet.uncalculated.append((row, column))
                    if kind == "n" and text:
                        text = _shown(
                            float(text), formats[int(cell.get("s", 0))], shows_percent, is_1904
                        )
                    elif kind in ("s", "b") and text:
                        text = strings[int(text)] if kind == "s" else str(text == "1")
                    sheet.put(
                        row, column, "".join(map(_rich_text, cell)) if kind == "inlineStr" else text
                    )
                element.clear()
        return sheet

    for each in book.iterfind("{*}sheets/*"):
        path = parts[next(value for key, value in each.attrib.items() if key.endswith("}id"))]
        yield (
            each.attrib["name"],
            each.get("state", "visible") == "visible",
            lambda path=path: load(path),  # type: ignore[misc]
        )


def _ods(archive: ZipFile, shows_percent: bool) -> Sheets:
    def named(element: Element) -> dict[str, str]:
        return {key.rpartition("}")[2]: value for key, value in reversed(element.attrib.items())}

    def text_of(element: Element) -> str:
        inner = (
            (" " if each.tag.endswith("}s") else text_of(each)) + (each.tail or "")
            for each in element
        )
        return (element.text or "") + "".join(inner)

    def load(table: Element) -> Sheet:
        sheet, top = Sheet(), 0
        for row in table.iterfind(".//{*}table-row"):
            rows, left = range(top, top := top + int(named(row).get("number-rows-repeated", 1))), 0
            for cell in row:
                facts, text = named(cell), "\n".join(map(text_of, cell.iterfind("{*}p")))
                columns = range(left, left := left + int(facts.get("number-columns-repeated", 1)))
                if facts.get("value-type") in (
                    "float",
                    "percentage",
                    "currency",
                ) and not text.startswith("#"):
                    text = _shown(
                        float(facts["value"]),
                        "%" * (facts["value-type"] == "percentage"),
                        shows_percent,
                    )
                if "formula" in facts and "value-type" not in facts and cell.find("{*}p") is None:
                    sheet.uncalculated.append((rows[0], columns[0]))
                if "number-rows-spanned" in facts:
                    sheet.merges.append(
                        (rows[0], rows[0] + int(facts["number-rows-spanned"]) - 1, columns[0])
                    )
                for at in rows if text else ():
                    for column in columns:
                        sheet.put(at, column, facts.get("date-value", text))
        return sheet

    content = fromstring(archive.read("content.xml"))
    hidden = {
        named(style)["name"]
        for style in content.iterfind(".//{*}style")
        for each in style
        if named(each).get("display") == "false"
    }
    for table in content.iterfind(".//{*}spreadsheet/{*}table"):
        yield (
            named(table)["name"],
            named(table).get("style-name") not in hidden,
            lambda table=table: load(table),  # type: ignore[misc]
        )


def _xls(file: IO[bytes], shows_percent: bool) -> Sheets:
    import xlrd

    file.seek(0)
    book = xlrd.open_workbook(
        file_contents=file.read(), formatting_info=True, ragged_rows=True, logfile=StringIO()
    )

    def load(source: xlrd.sheet.Sheet) -> Sheet:
        sheet = Sheet(merges=[(top, end - 1, left) for top, end, left, _ in source.merged_cells])
        for row in range(source.nrows):
            for column, cell in enumerate(source.row(row)):
                text = (
                    xlrd.error_text_from_code[cell.value]
                    if cell.ctype == xlrd.XL_CELL_ERROR
                    else cell.value
                )
                if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                    key = book.xf_list[cell.xf_index].format_key
                    text = _shown(
                        text,
                        BUILT_IN.get(key) or book.format_map[key].format_str or "",
                        shows_percent,
                        book.datemode,
                    )
                sheet.put(
                    row, column, str(bool(text)) if cell.ctype == xlrd.XL_CELL_BOOLEAN else text
                )
        return sheet

    return (
        (each.name, not each.visibility, lambda each=each: load(each)) for each in book.sheets()
    )


def _shown(value: float, code: str, shows_percent: bool, is_1904: bool = False) -> str:
    """A number under a format code. Excel shows 15 digits; the rest is binary noise."""
    kind = _kind(code)
    if kind == "percent" and shows_percent:
        return f"{value * 100:.15g}%"
    if kind == "date" and 0 <= value < 2_950_000:
        span = timedelta(seconds=round(value * 86_400, 3))
        moment = (datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30 + (value < 60))) + span
        return str(span if "[h" in code else moment.time() if value < 1 else moment).removesuffix(
            " 00:00:00"
        )
    return f"{value:.15g}"


@cache
def _kind(code: str) -> str:
    code = re.sub(r'"[^"]*"|[\\_*].|\[(?!h)[^]]*]|general', "", code.lower())
    return "percent" if "%" in code else "date" if re.search("[ymdhs]", code) else ""


def _rich_text(element: Element) -> str:
    text = "".join(
        each.text or "" for path in ("{*}t", "{*}r/{*}t") for each in element.iterfind(path)
    )
    return re.sub(r"_x(00[0-9A-F]{2})_", lambda found: chr(int(found[1], 16)), text)


def _position(reference: str) -> tuple[int, int]:
    letters = reference.rstrip("0123456789")
    return int(reference[len(letters) :]) - 1, _column(letters)


@cache
def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
