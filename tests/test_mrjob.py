"""Existing mrjob scripts. mrjob's own local runner is the oracle."""

import gzip
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
import zipfile
from importlib.util import find_spec
from pathlib import Path

import luigi
import pytest
from harness import build, counters, ran, result, run, write
from hypothesis import example, given, settings
from hypothesis import strategies as st

from luigi_mapreduce.kernels.mrjob.lines import Reader, written
from tasks import MrJob, StreamingJob, WordCount

EXAMPLES = Path(find_spec("mrjob").origin).with_name("examples")
NOT_STREAMING = sorted(
    path.name for path in EXAMPLES.glob("mr_*.py") if "spark" in path.name or "jar" in path.name
)
APART = ["mr_boom.py", "mr_log_sampler.py"]
ARGUMENTS = {"mr_grep.py": "-e 'fox|the'", "mr_text_classifier.py": "--min-df 1 --max-ngram-size 2"}
IMPORTS = """\
import os, sys
from mrjob import protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep
"""


def define(body, above="", main="Job.run()"):
    """Write job.py, whose class has this body."""
    members = textwrap.indent(textwrap.dedent(body), "    ")
    end = "if __name__ == '__main__':\n" + textwrap.indent(main, "    ")
    return write("job.py", f"{IMPORTS}{above}\nclass Job(MRJob):\n{members}\n{end}\n")


def ours(script="job.py", arguments="", **options):
    job = MrJob(
        script=script,
        script_args=arguments,
        input_path=os.path.abspath("in"),
        output_path="out",
        **options,
    )
    assert build(job)
    return Path("out/result.tsv").read_bytes()


def theirs(script="job.py", arguments=""):
    inputs = sorted(Path("in").absolute().iterdir())
    runner = ["-r", "local", "--no-bootstrap-mrjob", "--num-cores", "1", "--quiet"]
    command = [sys.executable, script, *runner, *shlex.split(arguments), *inputs]
    # Where Python has distutils, this spares each of mrjob's processes the import of setuptools.
    quicker = {"SETUPTOOLS_USE_DISTUTILS": "stdlib"} if sys.version_info < (3, 12) else {}
    return subprocess.run(
        command, env=os.environ | quicker, stdout=subprocess.PIPE, check=True
    ).stdout


def assert_same_lines(script="job.py", arguments="", **options):
    lines = sorted(ours(script, arguments, **options).split(b"\n"))
    assert lines == sorted(theirs(script, arguments).split(b"\n"))
    assert len(lines) > 1


def refusal(capsys, script="job.py", arguments="", **options):
    assert not build(
        MrJob(script=script, script_args=arguments, input_path="in", output_path="out", **options)
    )
    return capsys.readouterr().err


@pytest.fixture(autouse=True)
def conf(monkeypatch):
    """An empty mrjob.conf, in place of any that the machine has."""
    monkeypatch.setenv("MRJOB_CONF", os.path.abspath(write("mrjob.conf", "")))


@pytest.fixture
def texts():
    """Two files of one size, so that both runners start a mapper for each."""
    write(
        "in/a.txt", "The quick brown fox|the café\r\n\r\njumps\tover the fox".encode() + b" \xe9\n"
    )
    write(
        "in/b.txt",
        b"but the quiet dog, but the fox|the dog\nup".ljust(os.path.getsize("in/a.txt"), b"!"),
    )


def write_crawl(path, pages):
    from warcio.warcwriter import WARCWriter

    with open(write(path, ""), "wb") as file:
        writer = WARCWriter(file, gzip=True)
        for url, text in pages.items():
            payload = io.BytesIO(text.encode())
            writer.write_record(
                writer.create_warc_record(
                    url, "conversion", payload, warc_content_type="text/plain"
                )
            )


@pytest.mark.sampled(5)
@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({path.name for path in EXAMPLES.glob("mr_*.py")} - {*NOT_STREAMING, *APART})
)
def test_each_of_mrjobs_examples_gives_the_lines_that_it_gives_there(name, request):
    if name == "mr_phone_to_url.py":
        write_crawl(
            "in/a.wet.gz",
            {"http://a.example/1": "call 415-555-0100\r", "http://a.example/22": "415 555 0101"},
        )
        write_crawl("in/b.wet.gz", {"http://b.example/": "or (415) 555-0100."})
    elif name == "mr_text_classifier.py":
        os.mkdir("in")
        for path in sorted((EXAMPLES / "docs-to-classify").iterdir(), key=os.path.getsize)[:4]:
            shutil.copy(path, "in")
    else:
        request.getfixturevalue("texts")
    script, arguments = str(EXAMPLES / name), ARGUMENTS.get(name, "")
    if name != "mr_text_classifier.py":
        assert_same_lines(script, arguments)
        return
    # It builds dicts by going through a set, whose order differs from process to process.
    lines, expected = (
        sorted(
            json.dumps(list(map(json.loads, line.split(b"\t"))), sort_keys=True)
            for line in text.splitlines()
        )
        for text in (ours(script, arguments), theirs(script, arguments))
    )
    assert lines == expected != []


def test_the_random_sampler_gives_some_of_the_input():
    write("in", "".join(f"line {number}\n" for number in range(20)))
    sample = set(ours(str(EXAMPLES / "mr_log_sampler.py"), "--sample-size 5").splitlines())
    assert len(sample) == 5
    assert sample < set(Path("in").read_bytes().splitlines())


@pytest.mark.parametrize("name", NOT_STREAMING)
def test_a_spark_or_jar_step_is_refused_by_name(name, texts, capsys):
    said = refusal(capsys, str(EXAMPLES / name))
    assert any(f"is a {kind}Step" in said for kind in ("Jar", "Spark", "SparkScript"))


@pytest.mark.slow
def test_every_hook_with_pickled_keys_that_are_lists_and_dicts(texts):
    define(
        """
        INTERNAL_PROTOCOL = protocol.ReprProtocol
        OUTPUT_PROTOCOL = protocol.PickleProtocol

        def mapper_init(self):
            self.seen = []
            yield ["start"], 1
        def mapper(self, _, line):
            for word in line.split():
                self.seen.append(word)
                yield {"size": len(word)}, len(self.seen)
                yield [word[0], True], 1.0
                yield [word[0], True], 1
        def mapper_final(self):
            yield ["end"], len(self.seen)
        def combiner_init(self):
            self.keys = 0
        def combiner(self, key, values):
            self.keys += 1
            yield key, sum(values)
        def combiner_final(self):
            yield None, self.keys
        def reducer_init(self):
            self.scale = 10
        def reducer(self, key, values):
            yield key, Total(self.scale * sum(values))
    """,
        above="class Total:\n    def __init__(self, value): self.value = value\n",
    )
    assert_same_lines()


@pytest.mark.slow
def test_commands_and_pre_filters_in_every_role(texts):
    write("shout.sh", "tr a-z A-Z\n")
    define("""
        FILES = ["shout.sh"]
        INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.BytesProtocol

        def steps(self):
            return [
                MRStep(
                    mapper_cmd="tr -s ' ' '\\\\n'", combiner_cmd="uniq", reducer_cmd="sh shout.sh"
                ),
                MRStep(
                    mapper_pre_filter="grep -a -v DOG | cat", mapper=self.flip,
                    combiner_pre_filter="sed s/FOX/CAT/", combiner=self.keep,
                    reducer_pre_filter="grep -a -v BUT", reducer=self.keep,
                ),
            ]
        def flip(self, word, rest):
            yield word, repr(rest).encode() + b"\\xff"
        def keep(self, key, values):
            yield from ((key, value) for value in values)
    """)
    assert_same_lines()


SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(st.characters(), max_size=4)
)
VALUES = st.recursive(
    SCALARS, lambda each: st.lists(each, max_size=3) | st.dictionaries(st.text(max_size=2), each)
)


@settings(max_examples=100)
@given(st.lists(st.tuples(VALUES, VALUES), max_size=4))
@example(
    [
        ("\ud800\t好", 10**30),
        ("a", -(2**63) - 1),
        ("a", 2**64),
        ("a", 1),
        ("a", True),
        ("a", 1.0),
        ("a", -0.0),
    ]
)
def test_the_default_protocols_short_cuts_give_what_it_gives(pairs):
    from mrjob.protocol import StandardJSONProtocol

    protocol = StandardJSONProtocol()
    lines = [protocol.write(*pair) for pair in pairs * 2]
    text = b"".join(line + b"\n" for line in lines)
    assert b"".join(written(pairs * 2, protocol.write)) == text
    records = Reader(io.BytesIO(text)).records(protocol.read)
    assert repr([record[:2] for record in records]) == repr(list(map(protocol.read, lines)))


def test_a_pre_filter_may_match_nothing_but_may_not_be_missing(texts, capsys):
    define("def mapper_pre_filter(self): return 'grep nowhere'")
    assert ours() == b""
    define("def mapper_pre_filter(self): return 'nowhere'")
    assert "exit code 127" in refusal(capsys)


@pytest.mark.slow
def test_files_folders_archives_arguments_and_the_environment(texts):
    write("data/listed.txt", "listed")
    write("other/listed.txt", "given")
    write("tools/__init__.py", "")
    write("tools/late.py", "WORD = 'imported'")
    with zipfile.ZipFile("packed.zip", "w") as archive:
        archive.writestr("inside.txt", "unpacked")
    define("""
        FILES, DIRS, ARCHIVES = ["data/listed.txt"], ["tools"], ["packed.zip#packed"]
        JOBCONF = {"my.limit": 5, "my.flag": True, "mapreduce.job.name": "mine"}

        def configure_args(self):
            super().configure_args()
            self.add_file_arg("--extra")
            self.add_passthru_arg("--shift", type=int)
        def mapper(self, _, line):
            self.increment_counter("Mine, all", "Lines")
            print("only a note", file=__import__("sys").stderr)
        def mapper_final(self):
            from tools.late import WORD
            paths = "listed.txt", self.options.extra, "packed/inside.txt"
            files = [open(path).read() for path in paths]
            names = "my.limit", "my.flag", "my.other", "map.input.file"
            settings = list(map(jobconf_from_env, names))
            yield self.options.shift, [WORD, *files, *settings]
    """)
    assert_same_lines(arguments="--extra=other/listed.txt --shift -1 -D my.other=x")
    assert json.loads(Path("out/counters.json").read_text())["Mine; all"] == {"Lines": 5}


def test_the_result_is_in_key_order_at_any_split_size_and_reduced_on_many_cores():
    words = [f"w{number * 7919 % 3000}" for number in range(6000)]
    write("in", "".join(f"{word}\n" for word in words))
    define("""
        def mapper(self, _, word): yield word, 1
        def reducer(self, word, ones):
            yield sum(ones), word
            yield None, None
    """)
    expected = "".join(f'2\t"{word}"\nnull\tnull\n' for word in sorted(set(words)))
    assert ours(memory="2MB", split_size="20KB").decode() == expected
    assert ran()["reduce"] > 1


def test_a_reducer_with_a_final_hook_sees_every_key_even_of_no_input():
    define("""
        def mapper(self, _, word): yield word, 1
        def reducer_init(self): self.keys = 0
        def reducer(self, word, ones): self.keys += 1
        def reducer_final(self): yield "keys", self.keys
    """)
    write("in", "".join(f"{number}\n" for number in range(5000)))
    assert ours(memory="2MB") == b'"keys"\t5000\n'
    write("in", "")
    assert ours() == b'"keys"\t0\n'


def test_only_what_the_output_protocol_writes_is_the_result():
    write("in", gzip.compress(b"a\nb\n"))
    define(
        """
        OUTPUT_PROTOCOL = Numbered
        def mapper(self, _, line):
            print("debugging")
            yield from [("same", 1)] * 2
        """,
        above="class Numbered:\n    n = 0\n    read = None\n"
        "    def write(self, key, value):\n"
        "        self.n += 1\n        return b'%d,\\xff\\r' % self.n\n",
    )
    assert ours() == b"1,\xff\r\n2,\xff\r\n3,\xff\r\n4,\xff\r\n"


def test_a_comparator_in_the_jobconf_is_honoured():
    write("in", "9\n100\n20\n")
    define("""
        JOBCONF = {
            "mapred.output.key.comparator.class":
                "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator",
            "mapred.text.key.comparator.options": "-nr",
        }
        def mapper(self, _, line): yield int(line), 1
        def reducer(self, number, ones): yield number, sum(ones)
    """)
    assert ours() == b"100\t1\n20\t1\n9\t1\n"


TWO_STEPS = """
    def steps(self):
        return [MRStep(mapper=self.words, reducer=self.count), MRStep(reducer=self.most)]
    def words(self, _, line):
        self.increment_counter("Mine", "Lines")
        yield from ((word, WEIGHT) for word in line.split())
    def count(self, word, ones):
        yield None, (sum(ones), word)
    def most(self, _, counts):
        assert not os.path.exists(TRAP), "trapped"
        yield max(counts)
"""


def two_steps():
    write("weights.py", "WEIGHT = 1")
    define(TWO_STEPS, above=f"from weights import WEIGHT\nTRAP = {os.path.abspath('trap')!r}")


def test_each_step_resumes_on_its_own_and_every_change_is_seen(capsys):
    write("in/a", "header\nb a b\n")
    write("in/b", "header\nc\n")
    two_steps()
    write("trap", "")
    assert "The reducer of step 2 failed" in refusal(capsys, skip_rows=1)
    first = Path("out/_steps/1/run.json").read_bytes()
    os.remove("trap")
    assert ours(skip_rows=1) == b'2\t"b"\n'
    assert (ran()["map"], Path("out/_steps/1/run.json").read_bytes()) == (0, first)

    assert (counters()["Lines"], counters()["Map input records"]) == (2, 3)

    last = Path("out/run.json").read_bytes()
    ours(skip_rows=1)
    assert Path("out/run.json").read_bytes() == last

    write("in/b", "header\nc c c\n")
    assert (ours(skip_rows=1), ran("out/_steps/1")["map"]) == (b'3\t"c"\n', 1)
    write("weights.py", "WEIGHT = 2")
    assert ours(skip_rows=1) == b'6\t"c"\n'


def test_a_file_and_a_variable_that_the_script_reads_are_seen(monkeypatch):
    write("in", "a\n")
    define(
        "def mapper(self, _, line):\n"
        f"    yield open({os.path.abspath('table')!r}).read(), os.environ['COLOUR']"
    )
    for content, colour in [("one", "red"), ("two", "red"), ("two", "blue")]:
        write("table", content)
        monkeypatch.setenv("COLOUR", colour)
        assert ours().decode() == f'"{content}"\t"{colour}"\n'


def test_a_module_is_seen_wherever_and_whenever_the_script_imports_it(monkeypatch):
    write("in", "a\n")
    write("library/early_module.py", "")
    monkeypatch.syspath_prepend("library")
    define(
        "def mapper(self, _, line):\n    import late\n    yield late.WORD, 1",
        above="import early_module",
    )
    for word in ("one", "two"):
        write("late.py", f"WORD = {word!r}")
        assert ours().decode() == f'"{word}"\t1\n'
    last = Path("out/run.json").read_bytes()
    ours()
    assert Path("out/run.json").read_bytes() == last
    write("library/early_module.py", "# Edited.")
    ours()
    assert Path("out/run.json").read_bytes() != last


def test_mapper_raw_maps_only_the_file_that_changed():
    define(
        "def mapper_raw(self, path, uri):\n"
        "    yield uri.rpartition('/')[2], len(open(path, 'rb').read())"
    )
    write("in/empty", "")
    for size in (3, 4):
        write("in/image.zip", b"PK\3\4" + bytes(size))
        assert ours().decode() == f'"empty"\t0\n"image.zip"\t{4 + size}\n'
    assert ran()["map"] == 1


def test_mapper_raw_gets_its_file_unpacked_and_the_path_of_the_original():
    write("in/a.txt.gz", gzip.compress(b"plain"))
    define("def mapper_raw(self, path, uri): yield open(path).read(), [uri, os.path.getsize(uri)]")
    assert_same_lines()


def test_mrjob_conf_lies_under_the_scripts_own_settings_and_an_edit_is_seen(capsys):
    write("in/a", "a\n")
    write("listed.txt", "listed")
    write("base.conf", "runners: {local: {jobconf: {my.a: base, my.b: base, my.c: true}}}")
    define("""
        JOBCONF = {"my.b": "script"}
        def mapper(self, _, line):
            settings = [jobconf_from_env(f"my.{name}") for name in "abc"]
            yield settings, [os.environ["COLOUR"], open("listed.txt").read()]
    """)
    local = "{jobconf: {my.a: 5}, cmdenv: {COLOUR: %s}, upload_files: [listed.txt], owner: amy}"
    write("mrjob.conf", "include: base.conf\nrunners: {local: %s}" % (local % "red"))
    assert_same_lines()
    assert "ignored owner" in capsys.readouterr().out
    write("mrjob.conf", "include: base.conf\nrunners: {local: %s}" % (local % "blue"))
    assert ours() == b'["5", "script", "true"]\t["blue", "listed"]\n'
    for content, said in [
        ("runners: {local: {setup: [make]}}", "setup command"),
        ("runners: {local: {cmdenv: {A: a}}, inline: {cmdenv: {A: b}}}", "'-r local'"),
        ("runners: [", "cannot be read"),
    ]:
        write("mrjob.conf", content)
        assert said in refusal(capsys)


TIMES = """
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--times", type=int, default=1)
    def mapper(self, _, line): yield line, self.options.times
"""


@pytest.mark.parametrize(
    "main",
    [
        "Job(['--times', '3', *sys.argv[1:]]).execute()",
        "def main():\n    Job(args=['--times=3']).run_job()\n    return 0\nsys.exit(main())",
        "class Other(MRJob): pass\nOther([]), sys.argv[0]\nJob(['--times=3']).execute()",
    ],
)
def test_the_arguments_that_a_script_gives_its_job_are_kept(main):
    write("in", "a\n")
    define(TIMES, main=main)
    assert ours() == b'"a"\t3\n'


@pytest.mark.parametrize(
    ("main", "said"),
    [
        ("Job.run(); print('done')", "code after its job's run(), at line 15"),
        ("def main():\n    Job.run()\nmain()\nprint('done')", "code after its job's run()"),
        ("try: Job.run()\nexcept OSError: pass\nelse: print('done')", "code after"),
        ("for times in '12':\n    Job(['--times', times]).execute()", "in a loop"),
        ("with Job([]).make_runner() as runner: runner.run()", "make_runner"),
        ("Job.run_job = lambda self: None\nJob.run()", "its own run_job()"),
        ("Job(['in']).execute()", "Give the input with --input"),
        ("TOTAL = len(open(sys.argv[1]).read())\nJob.run()", "reads sys.argv at line 15"),
        ("FILES = len(sys.argv) - 1\nJob.run()", "reads sys.argv"),
    ],
)
def test_a_script_that_does_more_than_run_one_job_is_refused(main, said, capsys):
    write("in", "a\n")
    define(TIMES, main=main)
    assert said in refusal(capsys)


class MostUsed(MrJob):
    def requires(self):
        return WordCount(input_path="in", output_path="words")

    def output(self):
        return luigi.LocalTarget("most.tsv")


class After(StreamingJob):
    def requires(self):
        return MostUsed(script="job.py")


def test_it_stands_in_a_pipeline_with_its_own_input_and_output():
    write("in", "x y z y\n")
    two_steps()
    assert build(After(mapper="awk -F '\t' '{ print $2 FS $1 }'", output_path="out"))
    assert Path("most.tsv").read_text() == '2\t"1"\n'
    assert result() == '"1"\t2\n'


@pytest.mark.parametrize(
    ("body", "arguments", "said"),
    [
        (
            "def mapper(self, _, line): yield 1 / 0",
            "",
            "The mapper of step 1 failed on in, at the line 'a'",
        ),
        ("def mapper(self, _, line): raise SystemExit(0)", "", "The mapper of step 1 failed"),
        ("def mapper(self, _, line) yield", "", "SyntaxError"),
        (
            "class INPUT_PROTOCOL:\n    def read(self, line): next(iter(()))\n"
            "def mapper(self, _, line): pass",
            "",
            "StopIteration",
        ),
        (
            "def reducer(self, _, lines): yield 1 / 0",
            "",
            "The reducer of step 1 failed, near the line",
        ),
        ("pass", "", "has no mapper, reducer or steps"),
        ("def mapper(self, _, line): pass", "--nope", "unrecognized arguments: --nope"),
        ("def mapper(self, _, line): pass", "more.txt", "Give the input with --input"),
        ("FILES = ['gone.txt']\ndef mapper(self, _, line): pass", "", "gone.txt does not exist"),
    ],
)
def test_a_mistake_is_named(body, arguments, said, capsys):
    write("in", "a\n")
    define(body)
    assert said in refusal(capsys, arguments=arguments)


@pytest.mark.slow
def test_the_command(texts):
    flags = ["--input", "in", "--output", "out"]
    said = run("MrJob", "--script", "nowhere.py", *flags, fails=True)
    assert "nowhere.py does not exist" in said
    assert "Traceback" not in said
    write("stop.txt", "the\nfox\n")
    run(
        "MrJob",
        "--script",
        EXAMPLES / "mr_most_used_word.py",
        "--script-args=--stop-words-file stop.txt",
        *flags,
    )
    assert (result(), counters()["Reduce output records"]) == ('"dog"\n', 1)
