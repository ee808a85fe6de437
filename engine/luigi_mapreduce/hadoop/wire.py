"""What the client tells the nodes, and what they send back.

Pairs cross Hadoop's shuffle as whole frames: a line is a reducer's label, a place in the input order, and a frame in
base64. So Hadoop sorts a few long lines, and any key or value survives.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from urllib.parse import quote, unquote

import msgspec

from luigi_mapreduce import counters as names
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Hints
from luigi_mapreduce.formats.block import Layout
from luigi_mapreduce.formats.source import Reading

SPEC_FILE, JOB_FILE = "luigi-mapreduce.spec", "luigi-mapreduce.job"
CODE, LIBRARIES = "luigi-mapreduce-code", "luigi-mapreduce-libraries"
FAILURE_MARK = "luigi-mapreduce failure: "
# Hadoop's counters of these names count the wire's lines. Ours count records, and take their place.
OUR_GROUP = "luigi-mapreduce"
RENAMED = {each[1]: each for each in names.ALWAYS_SHOWN}
LONGEST_COUNTER_NAME = 64


class StagedBlock(msgspec.Struct, array_like=True):
    layout: Layout | None
    file: str
    first_piece: int
    pieces: int


class Staged(msgspec.Struct, tag=True):
    """A split of local input. Its file holds each piece after a line with its size."""

    split: int
    blocks: list[StagedBlock]


class InPlace(msgspec.Struct, tag=True):
    """A file on HDFS. A mapper that has all of it surveys it; one that has a part follows `reading`."""

    path: str
    size: int
    reading: Reading | None


class Spec(msgspec.Struct):
    # By path, in input order.
    sources: dict[str, Staged | InPlace]
    hints: Hints
    memory: int
    max_bad_records: int
    reducers: int
    writes_text: bool
    side_files: dict[str, str]

    @property
    def all_reducers(self) -> int:
        """Rejected records go through one more reducer, so that Hadoop counts each once."""
        return self.reducers + bool(self.max_bad_records)


class Remark(msgspec.Struct):
    """About one record: in a staged split by number, piece and line, or in an HDFS file by path, offset and line."""

    source: int | str
    part: int
    line: int
    reason: str
    text: str


class Failure(msgspec.Struct):
    message: str = ""
    method: str = ""
    remarks: list[Remark] = []


def labels(reducers: int) -> list[bytes]:
    """For each reducer, a key that KeyFieldBasedPartitioner sends to it."""
    found: dict[int, bytes] = {}
    for label in map(b"%d".__mod__, count()):
        hashed = 0
        for byte in label:
            hashed = (31 * hashed + byte) & 0x7FFFFFFF
        found.setdefault(hashed % reducers, label)
        if len(found) == reducers:
            break
    return [found[reducer] for reducer in range(reducers)]


def counter_lines(counters: Counters) -> Iterator[str]:
    for (group, name), amount in counters.items():
        fields = [OUR_GROUP, name] if RENAMED.get(name) == (group, name) else list(map(_escaped, (group, name)))
        if max(map(len, fields)) > LONGEST_COUNTER_NAME:
            raise RunError(f"Hadoop would cut the counter {group}: {name} to {LONGEST_COUNTER_NAME} characters.")
        yield f"reporter:counter:{fields[0]},{fields[1]},{amount}"


def read_counters(log: Iterable[str]) -> Counters:
    """From a job client's output, which ends with them."""
    hadoops, ours = Counters(), Counters()
    group = None
    for line in log:
        if re.search(r"\bCounters: \d+$", line):
            hadoops, ours, group = Counters(), Counters(), ""
        elif group is not None and (counter := re.fullmatch(r"\t\t(.*)=(-?\d+)", line)):
            if group == OUR_GROUP:
                ours[RENAMED[counter[1]]] = int(counter[2])
            else:
                hadoops[unquote(group), unquote(counter[1])] = int(counter[2])
        elif group is not None and line.startswith("\t"):
            group = line.strip()
    for name in names.ALWAYS_SHOWN:
        hadoops[name] = ours[name]
    return hadoops


def _escaped(text: str) -> str:
    return re.sub(r"[%,\x00-\x1f]|^\s|\s$", lambda match: quote(match[0]), text)
