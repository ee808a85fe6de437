"""What the client tells the nodes, and what they send back.

Everything that a task sends is a message: a frame, its report, or its rejected records. A message
travels as lines of base64, each after a reducer's label and a place in the input order. So Hadoop
sorts a few long lines, any key or value survives, and a task that runs twice counts once.
"""

import base64
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from luigi_mapreduce.budget import KB
from luigi_mapreduce.counters import Grouped
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.plan import ONLY_INPUT, ReadOptions
from luigi_mapreduce.runners.bundle import CODE as CODE
from luigi_mapreduce.runners.bundle import LIBRARIES as LIBRARIES
from luigi_mapreduce.storage.listing import FolderColumn

SPEC_FILE, JOB_FILE = "luigi-mapreduce.spec", "luigi-mapreduce.job"
LAUNCHER = "luigi-mapreduce.py"
"""The name of node/launch.py in the code archive."""
FAILURE_MARK = "luigi-mapreduce failure: "
# Java holds several copies of a line, and one for each run that it merges.
LONGEST_LINE = 256 * KB
MORE, LAST = b"+", b"."


class File(msgspec.Struct, array_like=True, gc=False):
    """A file on the cluster, which is read as far as the size that it was listed with."""

    path: str
    size: int
    folders: tuple[FolderColumn, ...] = ()


class Group(msgspec.Struct):
    """Input whose map output is made, and kept, as one.

    One mapper fetches `whole` files, or a `staged` split of local input. A `cut` file has a mapper
    for each part. A group with no files is there to start the reducers.
    """

    name: str
    kind: Literal["whole", "staged", "cut"]
    files: list[File]
    size: int
    input: str = ONLY_INPUT
    # What a local run calls a staged split's task, which draws its random numbers by that.
    local_target: str = ""
    is_kept: bool = False


class Destination(msgspec.Struct):
    """How reducers write a result that stays on the cluster."""

    name: str
    markers: list[str]
    form: str
    compression: str
    # The job's `columns`, pickled.
    columns: bytes
    partition_by: list[str]
    keeps_typed_rows: bool


class Spec(msgspec.Struct):
    """What every task is told."""

    # In input order.
    groups: list[Group]
    # For each input, by its name.
    read_options: dict[str, ReadOptions]
    split_size: int
    memory: int
    max_bad_records: int | str
    reducers: int
    destination: Destination | None
    side_files: dict[str, str]
    # `hadoop fs`, where tasks run on the client's machine.
    file_command: list[str]
    # For each reducer, the file with its share of the kept groups' map output.
    kept: list[str]
    # How the paths start at which this job's map output is kept, if it is.
    keep_at: str


class Frame(msgspec.Struct, tag=True):
    """Pairs from a mapper, or rows from a reducer."""

    data: bytes


class Remark(msgspec.Struct, array_like=True):
    """A rejected record. Its `part` is a staged split's chunk, or where a file's part starts."""

    group: str
    file: str
    part: int
    line: int
    reason: str
    text: str


class Remarks(msgspec.Struct, tag=True):
    """Rejected records, in input order."""

    rejected: list[Remark]


class MapReport(msgspec.Struct, tag=True):
    """A mapper's last message."""

    group: str
    counters: Grouped
    reads: dict[str, str]
    # How the group's files were read, in runs of files that were read alike.
    readings: list[tuple[Reading, int]]


class ReduceReport(msgspec.Struct, tag=True):
    """A reducer's last message."""

    job: str
    counters: Grouped
    reads: dict[str, str]
    hot_keys: list[tuple[str, int]]
    kept: str
    # Of the rows that it finished by itself.
    shapes: set[str]


class Greeting(msgspec.Struct, tag=True):
    """A message for every reducer, since Streaming drops what one prints if it got no line."""


Message = Frame | Remarks | MapReport | ReduceReport | Greeting


class Failure(msgspec.Struct):
    """Left in a task's log, since a failed task has no output."""

    message: str = ""
    method: str = ""
    remarks: list[Remark] = []
    reads: dict[str, str] = {}
    input_changed: bool = False


def to_lines(message: Message) -> Iterator[bytes]:
    """Yield a message of any size as short lines of ASCII."""
    data = memoryview(msgspec.msgpack.encode(message))
    step = LONGEST_LINE // 4 * 3
    for at in range(0, len(data), step):
        mark = MORE if at + step < len(data) else LAST
        yield mark + base64.b64encode(data[at : at + step]) + b"\n"


def from_lines(lines: Iterable[bytes]) -> Iterator[Message]:
    """Yield the messages from which `to_lines` made these lines."""
    decoder = msgspec.msgpack.Decoder(Message)
    data = bytearray()
    for line in lines:
        data += base64.b64decode(line[1:])
        if line.startswith(LAST):
            yield decoder.decode(data)
            data = bytearray()


def label(reducer: int, reducers: int) -> bytes:
    """Return a key that KeyFieldBasedPartitioner sends to this reducer. It hashes in base 31."""
    places = [31**power for power in reversed(range(5))]
    number = (reducer - ord("0") * sum(places)) % reducers
    return bytes(ord("0") + number // place % 31 for place in places)
