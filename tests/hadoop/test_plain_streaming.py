"""Streaming jobs must give the same bytes through plain `hadoop jar` and through StreamingJob."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from backends import hadoop
from harness import PROJECT, build, counters, run, write

from tasks import StreamingJob

LIBRARY = "org.apache.hadoop.mapred.lib"
COMPARATOR = {"mapreduce.job.output.key.comparator.class": f"{LIBRARY}.KeyFieldBasedComparator"}
SORT_BY, PARTITION_BY = (
    "mapreduce.partition.keycomparator.options",
    "mapreduce.partition.keypartitioner.options",
)
KEY_FIELDS, REDUCERS = "stream.num.map.output.key.fields", "mapreduce.job.reduces"
DOTTED = {"stream.map.output.field.separator": ".", "mapreduce.map.output.key.field.separator": "."}
NUMBERS = ["9", "100", "-3", "20.5", "-20.25", "0", "007", "20.05", ".5", "123456789012345678901"]
WORDS = "\ufeffthe quick 狐狸\r\njumps over\rthe lazy é dog\n\nthe end".encode()
SCORES = "".join(
    f"{['amy', 'bob', '张三'][at % 3]}\t{number}\tx\n" for at, number in enumerate(NUMBERS)
).encode()
ADDRESSES = b"11.12.1.2.a\n11.14.2.3.b\n11.11.4.1.c\n11.12.1.1.d\n11.14.2.2.e\n9.1\n"
SCRIPTS = {
    "show.sh": 'while IFS= read -r line; do echo "$mapreduce_task_partition\t[$line]"; done\n',
    "env.sh": 'echo "$my_limit $WANT $mapreduce_task_ismap $mapred_task_partition '
    "$mapreduce_job_reduces\t"
    '$mapreduce_map_input_file $mapreduce_map_input_start $mapreduce_map_input_length"; cat\n',
}


class Case(NamedTuple):
    data: bytes
    mapper: str = "cat"
    reducer: str = "sh show.sh"
    properties: dict = {}  # noqa: RUF012
    combiner: str = ""


COUNT = f"{sys.executable} mapper.py", f"{sys.executable} reducer.py"
CASES = {
    "a combiner and three reducers": Case(WORDS, *COUNT, {REDUCERS: 3}, combiner=COUNT[1]),
    "no reducer": Case(WORDS, "tr a-z A-Z", "NONE"),
    "a command's words, and the reducer's order": Case(
        b"1,pear\n3,apple\n2,fig\n", r"sed s/,/\t/ ''", r"""awk -F'\t' '{ print $2 "\"" }'"""
    ),
    "any bytes": Case(
        "张三\t1\n李四\t2\n".encode("gbk") + b"\xff\0\t3\n\tno key\nno value\n", reducer="cat"
    ),
    "a printed CR": Case(b"a_b\t1\n", "tr _ '\\r'"),
    "secondary sort": Case(
        SCORES,
        properties={
            KEY_FIELDS: 2,
            **COMPARATOR,
            SORT_BY: "-k1,1 -k2,2nr",
            PARTITION_BY: "-k1,1",
            REDUCERS: 2,
        },
    ),
    "numbers": Case("\n".join(NUMBERS).encode(), properties={**COMPARATOR, SORT_BY: "-n"}),
    "characters, in reverse": Case(
        b"xab\nyb\nzabc\nw\nvaa\n",
        properties={**COMPARATOR, "mapred.text.key.comparator.options": "-r -k1.2,1.4"},
    ),
    "options with no comparator": Case(b"9\n100\n", properties={SORT_BY: "-n"}),
    "dotted keys": Case(
        ADDRESSES, properties={**DOTTED, KEY_FIELDS: 4, PARTITION_BY: "-k2,3", REDUCERS: 5}
    ),
    "every separator": Case(
        b"b,1,x\na,2,y\n",
        reducer="cat",
        properties={
            "stream.map.output.field.separator": ",",
            "stream.reduce.input.field.separator": "→",
            "stream.reduce.output.field.separator": ",",
            "mapreduce.output.textoutputformat.separator": "::",
        },
    ),
    "the environment": Case(
        b"a\tb\n", "sh env.sh", "sh env.sh", {"my.limit": 5, "mapred.reduce.tasks": 1}
    ),
    "an exit code let through": Case(
        b"a\n", "sh -c 'cat; exit 3'", properties={"stream.non.zero.exit.is.failure": "false"}
    ),
}


def prepare(case):
    """Returns StreamingJob's options."""
    for name, text in SCRIPTS.items():
        write(name, text)
    for name in ("mapper.py", "reducer.py"):
        write(name, (PROJECT / "examples/streaming" / name).read_bytes())
    properties = shlex.join(f"{name}={value}" for name, value in case.properties.items())
    options = {"mapper": case.mapper, "reducer": case.reducer, "combiner": case.combiner}
    return {**options, "input_path": write("in", case.data), "hadoop_properties": properties}


def on_plain_hadoop(case, home):
    (jar,) = home.glob("share/hadoop/**/hadoop-streaming-*.jar")
    words = [word for name, value in case.properties.items() for word in ("-D", f"{name}={value}")]
    words += ["-input", Path("in").absolute(), "-output", "plain", "-cmdenv", "WANT=ant"]
    words += [
        "-mapper",
        case.mapper,
        "-reducer",
        case.reducer,
        *["-combiner", case.combiner] * bool(case.combiner),
    ]
    if PARTITION_BY in case.properties:
        words += ["-partitioner", "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"]
    hadoop("jar", jar, *words)
    return b"".join(path.read_bytes() for path in sorted(Path("plain").glob("part-*")))


def as_hadoop_writes_it(folder, case):
    """Hadoop adds a tab to a line that has none. A result holds the line as it was printed."""
    separator = case.properties.get("mapreduce.output.textoutputformat.separator", "\t").encode()
    lines = Path(folder, "result.tsv").read_bytes().split(b"\n")[:-1]
    return b"".join(line + separator * (separator not in line) + b"\n" for line in lines)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", CASES)
def test_the_same_bytes_as_plain_hadoop_streaming(name, on_hadoop, local_runner_home, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    case = CASES[name]
    assert build(StreamingJob(**prepare(case), cmdenv=["WANT=ant"], output_path="out"))
    assert as_hadoop_writes_it("out", case) == on_plain_hadoop(case, local_runner_home) != b""


@pytest.mark.sampled(1)
@pytest.mark.parametrize("codec", ["DefaultCodec", "SnappyCodec", "Lz4Codec"])
def test_a_part_file_in_one_of_hadoops_codecs_is_unpacked(codec, on_hadoop, local_runner_home):
    lines = [f"{number}\t{'x' * (number % 50)}" for number in range(30_000)]
    lines.append("long\t" + "y" * 600_000)  # Hadoop writes it as one block of several parts.
    compress = "mapreduce.output.fileoutputformat.compress"
    properties = {compress: "true", f"{compress}.codec": f"org.apache.hadoop.io.compress.{codec}"}
    case = Case("".join(f"{line}\n" for line in lines).encode(), "cat", "NONE", properties)
    prepare(case)
    packed = on_plain_hadoop(case, local_runner_home)
    (part,) = Path("plain").glob("part-*")
    part.write_bytes(packed * 2)
    job = StreamingJob(input_path=str(part), output_path="out")
    assert build(job)
    assert Path("out/result.tsv").read_bytes() == case.data * 2
    part.write_bytes(packed[:-5])
    assert not build(job)


@pytest.mark.thorough
def test_the_same_bytes_on_both_backends(on_hadoop):
    options = prepare(CASES["secondary sort"]._replace(data=SCORES + b"\xff\0\t3\n"))
    options["archives"] = shutil.make_archive("tools", "zip", base_dir="show.sh")
    options |= {"combiner": "cat", "reducer": "sh tools.zip/show.sh"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
    assert build(StreamingJob(**options, output_path="local"))
    run("StreamingJob", *flags, "--output", "out", *on_hadoop)
    assert Path("out/result.tsv").read_bytes() == Path("local/result.tsv").read_bytes() != b""
    assert counters("out")["Reduce input groups"] == counters("local")["Reduce input groups"]
