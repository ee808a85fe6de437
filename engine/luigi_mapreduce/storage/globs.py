"""One glob syntax for every backend: that of Hadoop and bash.

`*` and `?` match within a name, `[a-c]`, `[^a]` and `[!a]` match one character, `{a,b}` gives
alternatives, `**` matches any number of folders, and a backslash makes the next character plain.
"""

import re
from collections.abc import Iterable

from luigi_mapreduce.errors import RunError

ANY_FOLDERS = "**"
SPECIAL = re.compile(r"[*?\[{\\]")
MOST_ALTERNATIVES = 10_000


def alternatives(pattern: str) -> list[str]:
    """Expand the braces in a pattern.

    >>> alternatives("logs/{2025,2026/0{1,2}}/*")
    ['logs/2025/*', 'logs/2026/01/*', 'logs/2026/02/*']
    """
    if "{" not in pattern:
        return [pattern]
    import bracex

    try:
        return list(bracex.expand(pattern, keep_escapes=True, limit=MOST_ALTERNATIVES))
    except bracex.ExpansionLimitException:
        raise RunError(
            f"The braces in an input give more than {MOST_ALTERNATIVES:,} paths. Use * for some."
        ) from None


def fixed_start(pattern: str) -> str:
    """Return the text with which every match of a pattern starts.

    >>> fixed_start("logs/2026-*/a")
    'logs/2026-'
    """
    return SPECIAL.split(pattern, maxsplit=1)[0]


def matching_names(names: Iterable[str], part: str) -> list[str]:
    """Return the names that match one part of a pattern, which has no slash and no braces.

    >>> matching_names(["d1", "d2", ".d3"], "*d[^1]")
    ['d2', '.d3']
    """
    if not SPECIAL.search(part):
        return [name for name in names if name == part]
    from wcmatch import fnmatch

    return list(fnmatch.filter(names, part, flags=fnmatch.DOTMATCH | fnmatch.FORCEUNIX))


def selects(pattern: str, path: str) -> bool:
    """Return True if a pattern matches a path, or a folder above it. This filters a flat listing.

    >>> selects("/logs/**/d{1,2}", "/logs/2026/01/d2/part-0"), selects("/d[^1]", "/d1/part-0")
    (True, False)
    """
    names = path.split("/")
    return any(_selects(each.rstrip("/").split("/"), names) for each in alternatives(pattern))


def _selects(parts: list[str], names: list[str]) -> bool:
    if not parts or not names:
        return not parts
    if parts[0] == ANY_FOLDERS:
        return _selects(parts[1:], names) or _selects(parts, names[1:])
    return bool(matching_names(names[:1], parts[0])) and _selects(parts[1:], names[1:])
