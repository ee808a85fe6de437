"""How Hadoop is asked to run a job: the arguments of Streaming, and the properties that the wire depends on."""

import os
import re
import shlex
from math import ceil
from urllib.parse import quote
from xml.etree import ElementTree

from luigi_mapreduce.budget import MB
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop
from luigi_mapreduce.runners.hadoop.client.paths import literal, split_host
from luigi_mapreduce.runners.hadoop.node.launch import describe_python
from luigi_mapreduce.runners.hadoop.node.node_files import SMALL_JAVA
from luigi_mapreduce.runners.hadoop.submit.archives import LAUNCHER
from luigi_mapreduce.runners.hadoop.wire import Spec

SORT_BUFFER = "mapreduce.task.io.sort.mb"
SORT_MB, HEAP_BESIDE_SORT_MB, JAVA_BESIDE_HEAP_MB = 64, 128, 256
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
    "mapreduce.input.linerecordreader.line.maxlength": 2**31
    - 1,  # A longer line would be skipped in silence.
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
    """Those of the Streaming jar, but for its input. `archives` has each one's path by its name on a node."""
    shipped = [f"{quote(path, safe='/:')}#{link}" for link, path in archives.items()]
    # Tasks get tokens for the file systems of Hadoop's own input, and for these.
    hosts = {
        split_host(path)[0]
        for path in (*archives.values(), *(f.path for g in spec.groups for f in g.files))
    }
    servers = sorted(host + "/" for host in hosts if host not in ("", "file://"))
    lists = {"mapreduce.job.cache.archives": shipped, "mapreduce.job.hdfs-servers": servers}
    lists["mapreduce.job.hdfs-servers"].append(hadoop.default_file_system + "/")
    properties = {
        "mapreduce.job.name": name,
        **_resources(hadoop, spec.memory),
        **{
            key: value
            for key, value in hadoop.properties.items()
            if not NOT_FOR_THE_WIRE.search(key)
        },
        **{
            key: ",".join(filter(None, [*ours, hadoop.setting(key)])) for key, ours in lists.items()
        },
        "mapreduce.job.reduces": spec.reducers,
        "mapreduce.input.fileinputformat.split.minsize": spec.split_size,
    }
    # Ours come last, since an old name of the user's may stand for the same property.
    words = [
        word
        for key, value in (*properties.items(), *WIRE.items())
        for word in ("-D", f"{key}={value}")
    ]
    for flag, role in (("-mapper", "map"), ("-reducer", "reduce")):
        launch = [f"{wire.CODE}/{LAUNCHER}", role, describe_python(), wire.CODE, wire.LIBRARIES]
        words += [flag, shlex.join([python, *launch])]
    words += [
        "-cmdenv",
        f"PYTHONHASHSEED={seed if (seed := os.environ.get('PYTHONHASHSEED', '')).isdigit() else 0}",
    ]
    return [
        *words,
        "-partitioner",
        "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner",
        "-output",
        output,
    ]


def inputs(spec: Spec, ticket: str) -> tuple[list[str], bytes]:
    """Hadoop's input: the first path as arguments, and the others as a settings file, which has no limit.

    A mapper that fetches its own files is started by a ticket, an empty file that is listed once for each.
    """
    paths = [
        literal(g.files[0].path if g.kind == "cut" else ticket)
        for g in spec.groups
        if not g.is_kept
    ]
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
    """The suffix of a text result. Gzip stands in for the codecs that only Hadoop has."""
    prefix = "mapreduce.output.fileoutputformat.compress"
    if hadoop.properties.get("mapred.output.compress", hadoop.setting(prefix)).lower() != "true":
        return ""
    codec = hadoop.properties.get(
        "mapred.output.compression.codec", hadoop.setting(f"{prefix}.codec", "DefaultCodec")
    )
    return CODECS.get(codec.rpartition(".")[2], "gz")


def _resources(hadoop: Hadoop, memory: int) -> dict[str, object]:
    """A container that holds the job's memory beside Java, in real memory and in virtual."""
    sort = int(hadoop.insisted_on(SORT_BUFFER) or hadoop.properties.get("io.sort.mb") or SORT_MB)
    heap = (
        2 * sort + HEAP_BESIDE_SORT_MB
    )  # Under ParallelGC no array can take more than two thirds of the heap.
    real = memory // MB + heap + JAVA_BESIDE_HEAP_MB
    if hadoop.setting("yarn.nodemanager.vmem-check-enabled", "true") == "true":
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
