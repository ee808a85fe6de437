"""Paths on the file systems that Hadoop reads."""

import re
from collections.abc import Iterable, Iterator

from luigi_mapreduce.budget import KB

# Other URLs, such as s3://, are opened by this machine.
NOT_HADOOPS = ("file", "s3", "http", "https", "ftp", "sftp", "memory")
HADOOPS_ALONE = (
    "hdfs",
    "viewfs",
    "webhdfs",
    "swebhdfs",
    "s3a",
    "s3n",
    "ofs",
    "o3fs",
    "wasb",
    "wasbs",
    "har",
)
# A quarter of what a command line holds.
LONGEST_COMMAND = 512 * KB


def scheme_of(path: object) -> str:
    """Return a URL's scheme, or nothing for a local path.

    >>> scheme_of("HDFS:///logs"), scheme_of("logs")
    ('hdfs', '')
    """
    found = re.match(r"([a-zA-Z][\w+.-]+):/", str(path))
    return found[1].lower() if found else ""


def needs_hadoop(path: object) -> bool:
    """Return True if only Hadoop can read the path."""
    return scheme_of(path) in HADOOPS_ALONE


def goes_to_hadoop(path: object) -> bool:
    """Return True if a job on Hadoop leaves the path to the cluster, whatever its file system."""
    return scheme_of(path) not in ("", *NOT_HADOOPS)


def split_host(path: str) -> tuple[str, str]:
    """Return the scheme and host, and the rest.

    >>> split_host("hdfs://one:8020/logs")
    ('hdfs://one:8020', '/logs')
    """
    found = re.fullmatch(r"(?s)(?:([\w+.-]+):(?://([^/]*))?(?=/|$))?(.*)", path)
    assert found
    return (f"{found[1]}://{found[2] or ''}" if found[1] else ""), found[3]


def name_of(path: str) -> str:
    """Return a path's last part."""
    return path.rpartition("/")[2]


def parent_of(path: str) -> str:
    """Return a path's folder with its slash, so that the root has a name."""
    return path.rpartition("/")[0] + "/"


def literal(path: str) -> str:
    """Escape a path, so that Hadoop finds no glob in it."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path)


def command_lines(words: Iterable[str], between: str = "") -> Iterator[list[str]]:
    """Cut words into lists that each fit a command line, when `between` follows every word."""
    held: list[str] = []
    size = 0
    for word in words:
        held.append(word)
        size += len(word.encode()) + len(between) + 20
        if size > LONGEST_COMMAND:
            yield held
            held, size = [], 0
    if held:
        yield held
