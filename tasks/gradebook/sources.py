"""Where a row stands: in which folder, file and sheet, and under which title.

These serve as columns. They are the cells of a section, which a schema finds at negative positions.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tasks.gradebook.cells import CLASS_NAME
from tasks.gradebook.headings import kind_of
from tasks.gradebook.sheet import Section

FOLDER, FILE, SHEET, TITLE, CLASS, COURSE, SOURCE = range(-7, 0)
SOURCE_COLUMNS = {"folder": FOLDER, "file": FILE, "sheet": SHEET, "title": TITLE}
EXTENSIONS = re.compile(r"(\.[a-z]\w{1,6})?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)


class Source(NamedTuple):
    """A list of students: a file, or a section of one."""

    path: str
    sheet: str = ""
    title: str = ""

    @classmethod
    def parse(cls, text: str) -> "Source":
        """Return the source whose SOURCE cell this is."""
        return cls(*text.split("\0", 2))

    @property
    def names(self) -> dict[str, str]:
        """The text of each of SOURCE_COLUMNS.

        >>> list(Source("in/7a/math.csv.gz").names.values())
        ['7a', 'math', '', '']
        """
        path = PurePosixPath(self.path)
        texts = path.parent.name, EXTENSIONS.sub("", path.name, count=1), self.sheet, self.title
        return dict(zip(SOURCE_COLUMNS, texts, strict=True))

    def __str__(self) -> str:
        sheet = f", sheet {self.sheet}" if self.sheet else ""
        return self.path + sheet + (f", under {self.title}" if self.title else "")


def is_subject(text: str) -> bool:
    """Return True if a title, or the name of a file or a sheet, is a subject."""
    return kind_of(text) == "subject"


def section_cells(path: str, sections: Sequence[Section]) -> list[tuple[str, ...]]:
    """Return the cells from FOLDER to SOURCE for each section of a file, or for a plain file."""
    titles = _titles(sections)
    sources = [
        Source(path, each.sheet, title) for each, title in zip(sections, titles, strict=True)
    ]
    sheets = Counter(each.sheet for each in sections)
    cells = []
    for source in sources or [Source(path)]:
        # What differs from the other sections of the file says most about this one.
        differing = ["title"] * (sheets[source.sheet] > 1) + ["sheet"] * (len(sheets) > 1)
        texts = [source.names[each] for each in (*differing, "file", "sheet", "title", "folder")]
        roles = _likeliest(texts, CLASS_NAME.search), _likeliest(texts, is_subject)
        cells.append((*source.names.values(), *roles, "\0".join(source)))
    return cells


def _likeliest(texts: Sequence[str], is_likely: Callable[[str], object]) -> str:
    return next(filter(is_likely, texts), texts[0])


def _titles(sections: Sequence[Section]) -> list[str]:
    """Return a title for each section. Two of a sheet share one only if it names a class."""
    titles: list[str] = []
    taken, counts = set(), Counter(each.sheet for each in sections)
    for at, section in enumerate(sections):
        texts = [" ".join(filter(None, row.cells)) for row in reversed(section.titles)] or [""]
        title = _likeliest(texts, lambda text: CLASS_NAME.search(text) or is_subject(text))
        is_next_page = at and not title and section.sheet == sections[at - 1].sheet
        if is_next_page and CLASS_NAME.search(titles[-1]):
            title = titles[-1]
        is_unclear = not title or (section.sheet, title) in taken
        if is_unclear and counts[section.sheet] > 1 and not CLASS_NAME.search(title):
            title = f"{title or 'table'} {at + 1}"
        taken.add((section.sheet, title))
        titles.append(title)
    return titles
