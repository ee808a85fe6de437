"""What a job reads, with nothing declared: after each change a rerun must give a new result."""

# Some jobs and scripts are written here as text, a line each.

import importlib
import json
import os
import socket
import sys
import tomllib
from pathlib import Path

import luigi
import pytest
from harness import build, command, ran, result, write
from rerun_kit import finished, forget_modules, script, tree

from luigi_mapreduce.cache import contents
from tasks import run_job

CHANGES = tomllib.loads(Path(__file__).with_name("changes.toml").read_text())
JOB = """
import functools, json, os, subprocess
from pathlib import Path
import luigi, polars as pl
from tasks import MapReduceTask
{head}

class Edited(MapReduceTask):
    {body}

    def mapper(self, line):
        yield line, {value}

    def reducer(self, key, values):
        yield key, *values, {reduced}
"""

pytestmark = pytest.mark.usefixtures("importable")


def define(value="1", head="", body="", reduced="0"):
    write("edited.py", JOB.format(value=value, head=head, body=body, reduced=reduced))
    write("in/a", "a\n")
    write("in/b", "b\n")


def job(**options):
    """As a new process would have it."""
    forget_modules()
    luigi.task_register.Register.clear_instance_cache()
    return importlib.import_module("edited").Edited(input_path="in", output_path="out", **options)


def rerun(**options):
    assert build(job(**options))
    return result()


def why():
    return "\n".join(json.loads(Path("out/run.json").read_text())["reasons"])


@pytest.fixture
def scene():
    monkeypatch = pytest.MonkeyPatch()
    config = luigi.configuration.get_config()
    sections = set(config.sections())
    yield {
        "os": os,
        "Path": Path,
        "KEPT": [],
        "write": lambda path, value: write(path, str(value)),
        "setenv": lambda name, value: monkeypatch.setenv(name, str(value)),
        "configure": lambda section, name, value: config.set(section, name, str(value)),
    }
    for section in set(config.sections()) - sections:
        config.remove_section(section)
    monkeypatch.undo()
    importlib.import_module("time").tzset()


@pytest.mark.sampled(25)
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen(name, scene):
    case = dict(CHANGES[name])
    first = case.pop("first")
    then = case.pop("then", first)
    define(**case)
    exec(first, scene | {"n": 1})
    before = rerun()
    assert job().complete()
    exec(then, scene | {"n": 2})
    assert rerun() != before


@pytest.mark.sampled(2)
@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "is_script"),
    [
        ("mimetypes.init(['kinds'])", False),
        ("mimetypes.init(['kinds'])", True),
        ("def set_up(): mimetypes.init([Path(__file__).with_name('kinds')])\nset_up()", False),
        ("for line in open('kinds'): mimetypes.add_type(line.split()[0], '.odd')", False),
    ],
)
def test_a_file_that_goes_into_a_library_at_import(head, is_script):
    def run(kind):
        write("kinds", f"{kind} odd\n")
        said = script(Path("edited.py").read_text() + start) if is_script else finished(words)
        assert result() == f"a\t{kind}\t0\nb\t{kind}\t0\n"
        return said

    define("mimetypes.guess_type('a.odd')[0]", f"import mimetypes\n{head}")
    words = command("Edited", "--input", "in", "--output", "out", module="edited")
    start = "open('in/a').read(); "
    start += "luigi.build([Edited(input_path='in', output_path='out')], local_scheduler=True)"
    run("text/one")
    # What a script has read was not traced, so its job is redone every time.
    assert ("is up to date" in run("text/one")) != is_script
    run("text/two")
    assert ("in mimetypes.init" if is_script else "kinds changed") in why()


CACHE = "import linecache\ndef get(): return linecache.getline('n', 1).strip()"
CACHED_FRAMES = """
from tasks import FrameTask

class Frames(FrameTask):
    key = ("line",)
    def mapper(self, rows): return rows.filter(pl.lit(bool(get())))
    def reducer(self, pairs): return pairs.with_columns(n=pl.lit(get()))
"""


@pytest.mark.slow
def test_a_cache_that_the_mapper_has_filled_hides_no_read_of_the_reducer():
    define(head=CACHE + CACHED_FRAMES)
    for number in "12":
        write("n", number)
        finished(command("Frames", "--input", "in", "--output", "out", module="edited"))
        assert result() == f"a\t{number}\nb\t{number}\n"


def test_a_cache_that_an_earlier_job_has_filled_hides_no_read():
    define("get()", CACHE)
    write("n", "1")
    later = (first := job()).clone(output_path="later")
    assert build(first) and build(later) and later.complete()
    write("n", "2")
    assert build(later) and result("later") == "a\t2\t0\nb\t2\t0\n"


LIBRARY = """
WORDS = []
def read(path): return open(path).read()
def load(path): WORDS.append(read(path))
"""


@pytest.mark.sampled(1)
@pytest.mark.slow
@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_file_that_a_script_has_a_library_load_before_it_builds(is_one_file):
    def run(word):
        write("words", word)
        head = (
            Path("edited.py").read_text() if is_one_file else "import luigi\nfrom edited import *\n"
        )
        said = script(head + start)
        assert result().startswith(f"a\t{word}\t0\n")
        return said

    write("site-packages/lexicon.py", LIBRARY)
    define("lexicon.WORDS[0]", "import sys; sys.path.append('site-packages'); import lexicon")
    start = """
def main(path):
    lexicon.load(path)
    print(lexicon.read('in/a'))
    import fsspec; fsspec.filesystem('memory').put_file('in/a', '/backup')
    luigi.build([Edited(input_path='in', output_path='out')], local_scheduler=True)

if __name__ == '__main__':
    main('words')
"""
    run("one")
    run("two")
    assert "the script sets up, in lexicon.load" in why()


def test_what_changed_is_named_and_its_value_is_not_kept(monkeypatch, capsys):
    define(
        "len(os.environ['TOKEN'] + open('n').read() + N)",
        "N = os.environ['OTHER']",
        "key = luigi.Parameter(default=N)",
    )
    for name, value in {"TOKEN": "hunter2", "OTHER": "swordfish"}.items():
        monkeypatch.setenv(name, value)
    write("n", "1")
    rerun()
    stored = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert b"hunter2" not in stored and b"swordfish" not in stored
    for name in ("TOKEN", "OTHER"):
        monkeypatch.setenv(name, "x")
    write("n", "22")
    assert build(job(dry_run=True))
    said = capsys.readouterr().out
    rerun()
    for text in (said, why(), Path("out/report.html").read_text()):
        assert all(f"{name} changed" in text for name in ("$TOKEN", "edited.N", "n"))


@pytest.mark.parametrize(
    ("head", "reduced"),
    [
        ("", "open('n').read()"),
        ("def get(): return open('n').read()", "get()"),
    ],
)
def test_what_only_the_reducer_reads_maps_nothing(head, reduced):
    define(head=head, reduced=reduced)
    for text in "12":
        write("n", text)
        assert rerun() == f"a\t1\t{text}\nb\t1\t{text}\n"
    assert (ran()["map"], ran()["reduce"]) == (0, 1)


def test_a_file_that_one_split_reads_maps_that_split():
    define("open(line).read()")
    for name, text in ("a1", "b1", "b2"):
        write(name, text)
        if os.path.exists("b"):
            rerun()
    assert (result(), ran()["map"]) == ("a\t1\t0\nb\t2\t0\n", 1)


@pytest.mark.parametrize(
    "parts",
    [
        {"value": "print(line, file=open('log', 'a'))"},
        {"head": "import logging; LOG = logging.getLogger('x')", "value": "LOG.error(line)"},
        {"head": "import tempfile\ndef get():\n  with tempfile.TemporaryDirectory() as d: "
         "Path(d, 'x').write_text('1'); return os.listdir(d), Path(d, 'x').read_text()",
         "value": "get()"},
        {"head": "def get(c=Path('cache/x')):\n  if not c.exists(): "
         "c.parent.mkdir(exist_ok=True); c.write_text('1')\n  return c.read_text()",
         "value": "get()"},
        {"head": "import threading; LOCK = threading.Lock()", "value": "LOCK.locked()"},
        {"head": "from random import random", "value": "random() < 2"},
        {"head": "import time", "body": "def init_local(self): self.started = time.time()"},
        {"head": "NUMBERS = (n for n in [1])", "body": "def on_success(self): next(NUMBERS)"},
    ],
    ids=["a log", "logging", "a temporary file", "a cache", "a lock",
         "random", "unused state", "a hook of Luigi's"],
)  # fmt: skip
def test_no_change(parts):
    define(**parts)
    rerun()
    before = tree("out")
    rerun()
    assert tree("out") == before


def test_a_file_that_a_task_wrote_is_written_again_when_it_has_gone():
    define("Path(f'{line}.page').write_text('x')")
    rerun()
    os.remove("b.page")
    rerun()
    assert os.path.exists("b.page") and ran()["map"] == 1


def test_a_side_file_with_the_same_stamp_is_not_hashed_again(monkeypatch):
    define("open('n').read()")
    write("n", "1")
    rerun()
    contents._known.clear()
    monkeypatch.setattr(contents, "file_digest", None)
    assert job().complete()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("socket.create_connection(('127.0.0.1', {port})).close()", "opens a connection"),
    ],
)
def test_what_cannot_be_seen_is_redone_unless_a_version_pins_it(value, reason, port):
    head = "import socket"
    define(value.format(port=port), head)
    assert rerun() == rerun()
    assert reason in why() and ran()["map"] == 2
    for version in (1, 2):
        define(
            value.format(port=port),
            head,
            f"version = {version}\n    def on_success(self): return self.version",
        )
        assert not job().complete()
        rerun()
        assert job().complete() and ran()["map"] == 2


def test_a_failed_run_resumes_work_that_cannot_be_checked(port):
    connect = f"socket.create_connection(('127.0.0.1', {port})).close()"
    define(connect, "import socket", reduced="open('n').read()")
    assert not build(job())
    write("n", "1")
    rerun()
    assert ran()["map"] == 0


def test_init_local_runs_once_in_each_build():
    define(body="def init_local(self): print(file=open('log', 'a'))")
    for count, changes in enumerate([False, False, True], 1):
        if changes:
            write("in/a", "c\n")
        rerun()
        assert Path("log").read_text() == "\n" * count


def test_state_that_cannot_reach_a_worker_is_named(capsys):
    define("next(self.numbers)", body="def init_local(self): self.numbers = (n for n in [1])")
    assert not build(job())
    assert (
        "self.numbers cannot be sent" in (said := capsys.readouterr().err) and "init_mapper" in said
    )


@pytest.mark.slow
def test_a_large_table_is_unpickled_once_and_no_task_changes_it_for_the_next():
    head = "class Table(dict):\n  def __setstate__(self, _): print(file=open('log', 'a'))"
    body = "def init_local(self): self.table = Table.fromkeys(range(50_000)); self.table.name = 1"
    define("(self.table.update({line: 1}), len(self.table))[1]", head, body)
    finished(command("Edited", "--input", "in", "--output", "out", "--workers", 2, module="edited"))
    assert (result(), Path("log").read_text()) == ("a\t50001\t0\nb\t50001\t0\n", "\n")


@pytest.mark.slow
def test_a_config_on_the_command_line_reaches_a_new_interpreter():
    define(
        "Shop().n",
        "class Shop(luigi.Config): n = luigi.IntParameter()\n"
        "pl.select(1).group_by('literal').len()",
    )
    for n in (1, 2):
        finished(
            command(
                "Edited",
                "--input",
                "in/a",
                "--output",
                "out",
                "--workers",
                2,
                "--Shop-n",
                n,
                module="edited",
            )
        )
        assert result() == f"a\t{n}\t0\n"


@pytest.mark.slow
def test_hash_gives_one_key_in_every_task_and_run():
    define("hash('key')")
    words = "import luigi, edited; "
    words += (
        "luigi.build([edited.Edited(input_path='in', output_path='out')], local_scheduler=True)"
    )
    script(words)
    write("in/c", "c\n")
    script(words)
    assert len({line.split()[1] for line in result().splitlines()}) == 1 and ran()["map"] == 1


def test_a_new_release_of_a_library_is_a_change(tmp_path, monkeypatch):
    define("outer.N", "import outer")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    write(
        "site-packages/outer.py", "import inner\ndef __getattr__(name): return getattr(inner, name)"
    )
    for n in (1, 2):
        write("site-packages/inner.py", f"N = {n}")
        assert rerun().startswith(f"a\t{n}\t")
    assert "the package inner changed" in why() and "outer" in sys.modules


def test_run_job_takes_a_job_that_calls_hash():
    define("hash(line) == hash(line)")
    assert run_job(job(), ["a"]).rows == [("a", True, 0)]


@pytest.mark.slow
def test_a_log_that_a_module_holds_open_gets_every_line_once():
    define("print(line, file=LOG)", "LOG = open('log', 'a'); print('start', file=LOG)")
    finished(command("Edited", "--input", "in", "--workers", 2, module="edited"))
    assert sorted(Path("log").read_text().split()) == ["a", "b", "start", "start"]  # Two imports.


@pytest.mark.slow
def test_a_pool_that_a_module_has_used_works_in_a_task():
    head = "from concurrent.futures import ThreadPoolExecutor as P\n"
    head += "POOL = P(1); POOL.submit(int).result()"
    define("POOL.submit(len, line).result()", head)
    finished(command("Edited", "--input", "in/a", "--output", "out", module="edited"))
    assert result() == "a\t1\t0\n"
