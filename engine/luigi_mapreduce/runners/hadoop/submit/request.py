"""How Hadoop is asked to run a job: Streaming's arguments, and the properties of the wire."""

import re
from math import ceil
from urllib.parse import quote
from xml.etree import ElementTree

from luigi_mapreduce.budget import MB
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop, as_defines
from luigi_mapreduce.runners.hadoop.client.paths import literal, split_host
from luigi_mapreduce.runners.hadoop.node.launch import describe_python
from luigi_mapreduce.runners.hadoop.node.node_files import SMALL_JAVA
from luigi_mapreduce.runners.hadoop.wire import Spec

SORT_BUFFER = "mapreduce.task.io.sort.mb"
SORT_MB = 64
HEAP_BESIDE_SORT_MB = 128
JAVA_BESIDE_HEAP_MB = 256
# What a task's JVM, two of FsShell and Python reserve beside the heap and the job's data.
RESERVED_MB = 2048
CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "BZip2Codec": "bz2",
    "ZStandardCodec": "zst",
}
# A cluster or a job may set any of these for Streaming jobs of its own.
WIRE = {
    "mapreduce.job.maps": 1_000_000,  # Then the least split size alone sets the splits.
    "mapreduce.job.ubertask.enable": "false",
    "mapreduce.job.output.key.comparator.class": "org.apache.hadoop.io.Text$Comparator",
    "mapreduce.partition.keypartitioner.options": "-k1,1",
    "mapreduce.output.fileoutputformat.compress": "false",
    "mapreduce.fileoutputcommitter.marksuccessfuljobs": "true",
    # A longer line would be skipped in silence.
    "mapreduce.input.linerecordreader.line.maxlength": 2**31 - 1,
    "stream.num.map.output.key.fields": 2,
    "stream.reduce.output": "keyonlytext",
    "stream.non.zero.exit.is.failure": "true",
    "stream.jobconf.truncate.limit": 20_000,
}
# These say how a job's own lines are cut, which is done inside the task.
NOT_FOR_THE_WIRE = re.compile(
    r"^stream\.|separator|delimiter|comparator|partitioner|key\.fields|^mapreduce\.job\.tags"
)


def arguments(
    hadoop: Hadoop, spec: Spec, name: str, python: str, archives: dict[str, str], output: str
) -> list[str]:
    """Return Streaming's arguments but for the input. `archives` has paths by their names."""
    own = hadoop.properties.items()
    properties = {
        "mapreduce.job.name": name,
        **_resources(hadoop, spec.memory),
        **{key: value for key, value in own if not NOT_FOR_THE_WIRE.search(key)},
        **_extended_lists(hadoop, spec, archives),
        "mapreduce.job.reduces": spec.reducers,
        "mapreduce.input.fileinputformat.split.minsize": spec.split_size,
    }
    # Ours come last, since an old name of the user's may stand for the same property.
    words = [*as_defines(properties), *as_defines(WIRE)]
    for flag, role in (("-mapper", "map"), ("-reducer", "reduce")):
        launch = [
            f"{wire.CODE}/{wire.LAUNCHER}",
            role,
            describe_python(),
            wire.CODE,
            wire.LIBRARIES,
        ]
        words += [flag, " ".join([f'"{python}"', *launch])]
    words += ["-cmdenv", "PYTHONHASHSEED=0"]
    words += ["-partitioner", "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"]
    return [*words, "-output", output]


def _extended_lists(hadoop: Hadoop, spec: Spec, archives: dict[str, str]) -> dict[str, str]:
    """Return the properties in which our entries join those of the job or the cluster."""
    shipped = [f"{quote(path, safe='/:')}#{link}" for link, path in archives.items()]
    # Tasks get tokens for the file systems of Hadoop's own input, and for these.
    paths = [*archives.values(), *(file.path for group in spec.groups for file in group.files)]
    hosts = sorted({split_host(path)[0] for path in paths} - {"", "file://"})
    servers = [f"{host}/" for host in (*hosts, hadoop.default_file_system)]
    lists = {"mapreduce.job.cache.archives": shipped, "mapreduce.job.hdfs-servers": servers}
    return {
        key: ",".join(filter(None, [*ours, hadoop.setting(key)])) for key, ours in lists.items()
    }


def inputs(spec: Spec, ticket: str) -> tuple[list[str], bytes]:
    """Return Hadoop's input: one path as arguments, and any number of others as a settings file.

    A mapper that fetches its own files is started by a ticket, which is an empty file that is
    listed once for each such mapper.
    """
    new = [group for group in spec.groups if not group.is_kept]
    paths = [literal(group.files[0].path if group.kind == "cut" else ticket) for group in new]
    first, *others = (path.replace(",", r"{\,}") for path in paths)
    settings = ElementTree.Element("configuration")
    if others:
        entry = ElementTree.SubElement(settings, "property")
        ElementTree.SubElement(entry, "name").text = "mapreduce.input.fileinputformat.inputdir"
        ElementTree.SubElement(entry, "value").text = ",".join(
            re.sub(r"[\\,]", r"\\\g<0>", each) for each in others
        )
    return ["-input", first], ElementTree.tostring(settings)


def compression(hadoop: Hadoop) -> str:
    """Return the suffix of a text result. Gzip stands in for the codecs that only Hadoop writes."""
    prefix = "mapreduce.output.fileoutputformat.compress"
    if hadoop.setting(prefix).lower() != "true":
        return ""
    codec = hadoop.setting(f"{prefix}.codec", "DefaultCodec")
    return CODECS.get(codec.rpartition(".")[2], "gz")


def _resources(hadoop: Hadoop, memory: int) -> dict[str, object]:
    """Ask for a container that holds the job beside Java, in real and in virtual memory."""
    sort = int(hadoop.insisted_on(SORT_BUFFER) or SORT_MB)
    # Under ParallelGC no array can take more than two thirds of the heap.
    heap = 2 * sort + HEAP_BESIDE_SORT_MB
    real = memory // MB + heap + JAVA_BESIDE_HEAP_MB
    if hadoop.setting("yarn.nodemanager.vmem-check-enabled", "true").lower() == "true":
        ratio = float(hadoop.setting("yarn.nodemanager.vmem-pmem-ratio", "2.1"))
        real = max(real, ceil((RESERVED_MB + heap + 1.5 * memory / MB) / ratio))
    properties: dict[str, object] = {SORT_BUFFER: sort}
    for role in ("map", "reduce"):
        properties |= {
            f"mapreduce.{role}.memory.mb": real,
            f"mapreduce.{role}.java.opts": " ".join([f"-Xmx{heap}m", *SMALL_JAVA]),
            f"mapreduce.{role}.env.LC_ALL": "C.UTF-8",
            f"mapreduce.{role}.env.MALLOC_ARENA_MAX": 1,
        }
    return properties
