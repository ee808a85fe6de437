"""The cells of .xlsx, .ods and .xls files, as text.

The XML is read here because no library gives a cell's format, shows a formula that was never
calculated, and holds only the rows that have something in them.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cache, partial
from io import StringIO
from itertools import product
from posixpath import basename, dirname, join, normpath
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse, parse
from zipfile import ZipFile, is_zipfile

from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.table.columns import UNSAVED
from luigi_mapreduce.formats.table.sheet import (
    LARGEST_STREAM,
    LARGEST_TREE,
    MOST_CELLS,
    MOST_COLUMNS,
    Quota,
    Sheet,
    TooLarge,
    check_place,
)

# Excel's numbered formats, by what matters of them here.
BUILT_IN = {9: "%", 10: "%", 46: "[h]"} | dict.fromkeys(
    [*range(14, 23), *range(27, 37), 45, 47, *range(50, 59)], "d"
)
MOST_ELEMENTS_IN_ROW = 16 * MOST_COLUMNS

# A sheet's name, whether it is visible, and what loads it.
Listing = Iterator[tuple[str, bool, Callable[[], Sheet]]]


def sheets_of(file: IO[bytes], quota: Quota, shows_percent: bool) -> Listing:
    """List a workbook's sheets. With `shows_percent`, a cell that shows 85% is not read as 0.85."""
    if file.read(2) != b"PK" or not is_zipfile(file):
        return _xls(file, quota, shows_percent)
    archive = ZipFile(file)
    if "xl/workbook.bin" in archive.namelist():
        raise ValueError("it is an .xlsb file, Excel's binary format")
    if "content.xml" in archive.namelist():
        return _ods(archive, quota, shows_percent)
    return _Xlsx(archive, quota, shows_percent).sheets()


def _open(archive: ZipFile, path: str, limit: int) -> IO[bytes]:
    if archive.getinfo(path).file_size > limit:
        raise TooLarge(limit // MB, f"MB for its part {path}, once unpacked")
    return archive.open(path)


def _tree(archive: ZipFile, path: str) -> Element:
    return parse(_open(archive, path, LARGEST_TREE)).getroot()


def _elements(archive: ZipFile, path: str, *tags: str) -> Iterator[tuple[str, Element]]:
    """Stream a part's elements that have these tags. Each is emptied once it has been used."""
    held = 0
    for _, element in iterparse(_open(archive, path, LARGEST_STREAM)):
        tag = element.tag.rpartition("}")[2]
        held += 1
        if tag in tags:
            yield tag, element
            element.clear()
            held = 0
        elif held > MOST_ELEMENTS_IN_ROW:
            raise TooLarge(MOST_ELEMENTS_IN_ROW, "XML elements in a row")


class _Xlsx:
    """What the sheets of an .xlsx file share."""

    def __init__(self, archive: ZipFile, quota: Quota, shows_percent: bool) -> None:
        self._archive, self._quota, self._shows_percent = archive, quota, shows_percent
        main = self._links("")["officeDocument"]
        self._book, self._parts = _tree(archive, main), self._links(main)
        self._strings, self._formats = self._shared_strings(), self._format_codes()
        self._is_1904 = self._is_set("date1904")
        # A program that writes formulas saves 0 for each, and asks for all to be calculated.
        self._placeholders = ("", "0") if self._is_set("fullCalcOnLoad") else ("",)

    def sheets(self) -> Listing:
        """List the sheets."""
        for each in self._book.iterfind("{*}sheets/*"):
            link = next(value for key, value in each.attrib.items() if key.endswith("}id"))
            is_visible = each.get("state", "visible") == "visible"
            yield each.attrib["name"], is_visible, partial(self._load, self._parts[link])

    def _is_set(self, option: str) -> bool:
        return any(each.get(option) in ("1", "true") for each in self._book)

    def _links(self, part: str) -> dict[str, str]:
        """Return the parts that one refers to, by ID and by type."""
        folder, links = dirname(part), {}
        for link in _tree(self._archive, join(folder, "_rels", basename(part) + ".rels")):
            path = normpath(join(folder, link.attrib["Target"])).lstrip("/")
            links[link.attrib["Id"]] = links[basename(link.attrib["Type"])] = path
        return links

    def _has(self, part: str) -> bool:
        return self._parts.get(part) in self._archive.namelist()

    def _shared_strings(self) -> list[str]:
        strings: list[str] = []
        if self._has("sharedStrings"):
            own_quota = Quota()
            for _, item in _elements(self._archive, self._parts["sharedStrings"], "si"):
                strings.append(_rich_text(item))
                own_quota.take(1, len(strings[-1]))
        return strings

    def _format_codes(self) -> list[str]:
        if not self._has("styles"):
            return [""]
        styles, codes = _tree(self._archive, self._parts["styles"]), dict(BUILT_IN)
        for each in styles.iterfind("{*}numFmts/*"):
            codes[int(each.attrib["numFmtId"])] = each.attrib["formatCode"]
        numbers = (int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/*"))
        return [codes.get(number, "") for number in numbers] or [""]

    def _load(self, path: str) -> Sheet:
        sheet, row = Sheet(self._quota), -1
        # Links and rules may be too many to hold, so they are streamed past like the rows.
        tags = ("row", "mergeCell", "hyperlink", "conditionalFormatting", "dataValidation")
        for count, (tag, element) in enumerate(_elements(self._archive, path, *tags)):
            if count > MOST_CELLS:
                raise TooLarge(MOST_CELLS, "rows and ranges in a sheet")
            if tag == "mergeCell":
                corners = element.attrib["ref"].split(":")
                (top, left), (bottom, _) = _position(corners[0]), _position(corners[-1])
                sheet.merges.append((top, bottom, left))
            elif tag == "row":
                row, column = int(element.get("r", row + 2)) - 1, -1
                space = element.tag.removesuffix("row")
                for cell in element.iter(space + "c"):
                    letters = cell.get("r", "").rstrip("0123456789")
                    column = _column(letters) if letters else column + 1
                    sheet.put(row, column, self._text(cell, space))
        return sheet

    def _text(self, cell: Element, space: str) -> str:
        kind, text = cell.get("t", "n"), cell.findtext(space + "v", "")
        if kind == "inlineStr":
            return "".join(map(_rich_text, cell))
        if kind == "n" and text in self._placeholders and cell.find(space + "f") is not None:
            return UNSAVED
        if kind == "n" and text:
            code = self._formats[int(cell.get("s", 0))]
            return _shown(float(text), code, self._shows_percent, self._is_1904)
        if kind == "s" and text:
            return self._strings[int(text)]
        return str(text == "1") if kind == "b" and text else text


def _ods(archive: ZipFile, quota: Quota, shows_percent: bool) -> Listing:
    content = _tree(archive, "content.xml")
    hidden = {
        _attributes(style)["name"]
        for style in content.iterfind(".//{*}style")
        if any(_attributes(each).get("display") == "false" for each in style)
    }
    for table in content.iterfind(".//{*}spreadsheet/{*}table"):
        facts = _attributes(table)
        load = partial(_ods_sheet, table, quota, shows_percent)
        yield facts["name"], facts.get("style-name") not in hidden, load


def _ods_sheet(table: Element, quota: Quota, shows_percent: bool) -> Sheet:
    sheet, rows = Sheet(quota), range(0)
    for row in table.iterfind(".//{*}table-row"):
        rows, columns = _next_run(rows, _attributes(row), "number-rows-repeated"), range(0)
        for cell in row:
            facts = _attributes(cell)
            columns = _next_run(columns, facts, "number-columns-repeated")
            if "number-rows-spanned" in facts:
                bottom = rows.start + int(facts["number-rows-spanned"]) - 1
                sheet.merges.append((rows.start, bottom, columns.start))
            text = _ods_text(cell, facts, shows_percent)
            if text.strip():
                # A few bytes may repeat a cell beyond any limit, which is refused at once.
                check_place(rows[-1], columns[-1])
                Quota(quota.cells).take(len(rows) * len(columns), 0)
                for place in product(rows, columns):
                    sheet.put(*place, text)
    return sheet


def _next_run(last: range, facts: dict[str, str], repeats: str) -> range:
    return range(last.stop, last.stop + int(facts.get(repeats, 1)))


def _ods_text(cell: Element, facts: dict[str, str], shows_percent: bool) -> str:
    kind, paragraphs = facts.get("value-type"), cell.findall("{*}p")
    if "formula" in facts and not kind and not paragraphs:
        return UNSAVED
    text = "\n".join(map(_paragraph, paragraphs))
    if kind in ("float", "percentage", "currency") and not text.startswith("#"):
        return _shown(float(facts["value"]), "%" if kind == "percentage" else "", shows_percent)
    return text and facts.get("date-value", text)


def _attributes(element: Element) -> dict[str, str]:
    """Return an element's attributes without their namespaces. The first of a name wins."""
    return {key.rpartition("}")[2]: value for key, value in reversed(element.attrib.items())}


def _paragraph(element: Element) -> str:
    text = element.text or ""
    for child in element:
        text += " " if child.tag.endswith("}s") else _paragraph(child)
        text += child.tail or ""
    return text


def _xls(file: IO[bytes], quota: Quota, shows_percent: bool) -> Listing:
    import xlrd

    file.seek(0)
    book = xlrd.open_workbook(
        file_contents=file.read(), formatting_info=True, ragged_rows=True, logfile=StringIO()
    )

    def text_of(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            key = book.xf_list[cell.xf_index].format_key
            code = BUILT_IN.get(key) or book.format_map[key].format_str or ""
            return _shown(cell.value, code, shows_percent, book.datemode)
        return str(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value)

    def load(source: xlrd.sheet.Sheet) -> Sheet:
        merges = [(top, end - 1, left) for top, end, left, _ in source.merged_cells]
        sheet = Sheet(quota, merges=merges)
        for row in range(source.nrows):
            for column, cell in enumerate(source.row(row)):
                sheet.put(row, column, text_of(cell))
        return sheet

    return ((each.name, not each.visibility, partial(load, each)) for each in book.sheets())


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
