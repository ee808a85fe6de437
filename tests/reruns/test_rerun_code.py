"""What a rerun does after a change to the job's code, or to a value that the code uses."""

# Some jobs and scripts are written here as text, a line each.

import importlib
import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from harness import PROJECT, build, ran, result, write
from rerun_kit import (
    call_counts,
    finished,
    forget_modules,
    script,
    summing_command,
    work_files,
    write_input,
)

JOB = """
import os
import luigi
from logged_job import called
from tasks import MapReduceTask
{head}

class Edited(MapReduceTask):
    {body}

    def mapper(self, line):
        called("map", line)
        {first}
        yield line, {mapped}

    def reducer(self, key, values):
        called("reduce", key)
        yield key, sum(values) * {reduced}
"""


def job_source(head="", body="", first="", mapped="1", reduced="1"):
    return JOB.format(head=dedent(head), body=body, first=first, mapped=mapped, reduced=reduced)


@pytest.fixture(autouse=True)
def one_line(importable):
    write("in", "k\n")


def again(**options):
    """The value in the result, and the calls that it took."""
    job = importlib.import_module("edited").Edited
    assert build(job(**{"input_path": "in", "output_path": "out", "cores": 1} | options))
    return int(result().split()[1]), *call_counts()


def anew(**options):
    """As a new process would."""
    forget_modules()
    return again(**options)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"mapped": "2"}, (2, 1, 1)),
        ({"reduced": "2"}, (2, 0, 1)),
        ({"head": "# A comment."}, (1, 0, 0)),
    ],
    ids=["mapper", "reducer", "comment"],
)
def test_an_edit_redoes_what_that_code_made(edit, expected):
    write("edited.py", job_source())
    assert anew() == (1, 1, 1)
    write("edited.py", job_source(**edit))
    assert anew() == expected
    assert anew()[1:] == (0, 0)


def test_a_reducer_that_is_also_the_combiner_counts_for_the_map():
    source = job_source(reduced="FACTOR") + "    combiner = reducer\n    check_combiner = False\n"
    for factor in (1, 2):
        write("edited.py", source.replace("FACTOR", str(factor)))
        assert anew()[:2] == (factor * factor, 1)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("path", "parts"),
    [
        ("helper.py", {"head": "from helper import value"}),
        ("helper.py", {"first": "from helper import value"}),
        (
            "helper.py",
            {
                "head": "import importlib",
                "first": "value = importlib.import_module('helper').value",
            },
        ),
        ("package/inner.py", {"first": "from package import value"}),
        ("loose/inner.py", {"first": "from loose.inner import value"}),
        ("sched.py", {"first": "from sched import value"}),
    ],
    ids=[
        "at the top",
        "late",
        "by name",
        "through a package",
        "namespace package",
        "a standard name",
    ],
)
def test_an_edit_to_a_helper(path, parts, monkeypatch):
    monkeypatch.delitem(sys.modules, "sched", raising=False)
    write("package/__init__.py", "from .inner import value")
    write("edited.py", job_source(**parts, mapped="value()"))
    for value in (1, 2):
        write(path, f"def value(): return {value}")
        assert anew() == (value, 1, 1)
        assert again() == anew() == (value, 0, 0)


def test_a_late_helper_edited_after_the_job_is_defined():
    write("edited.py", job_source(first="import helper", mapped="helper.VALUE"))
    write("helper.py", "VALUE = 1")
    assert anew() == (1, 1, 1)
    forget_modules()
    importlib.import_module("edited")
    write("helper.py", "VALUE = 2")
    assert again() == (2, 1, 1)


def test_an_imported_helper_counts_as_it_was_imported_until_it_is_reloaded():
    write("edited.py", job_source(first="from helper import VALUE", mapped="VALUE"))
    write("helper.py", "VALUE = 1")
    importlib.import_module("helper")
    assert again() == (1, 1, 1)
    write("helper.py", "VALUE = 2")
    assert again(force=True) == (1, 1, 1)
    importlib.reload(sys.modules["helper"])
    assert again() == (2, 1, 1)


def test_a_late_helper_edited_during_the_run_stores_nothing(capsys):
    edit = "with unrecorded(): import time; time.sleep(0.02); "
    edit += "open('helper.py', 'w').write('VALUE = 2')"
    first = f"helper = __import__('help' + 'er')\n        {edit}"
    write(
        "edited.py",
        job_source("from luigi_mapreduce.cache.reads import unrecorded", "", first, "helper.VALUE"),
    )
    write("helper.py", "VALUE = 1")
    assert not build(
        importlib.import_module("edited").Edited(input_path="in", output_path="out", cores=1)
    )
    assert "helper.py changed" in capsys.readouterr().err
    assert not work_files()["map"]


READ = "int(open('setting').read())"


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "parts",
    [
        {"head": "N = int(os.environ['SETTING'])", "mapped": "N"},
        {"mapped": "int(os.getenv('SETTING'))"},
        {"head": f"N = {READ}", "mapped": "N"},
        {"body": f"n = [{READ}]", "mapped": "self.n[0]"},
        {"head": "import helper", "mapped": "helper.N"},
        {"head": f"class C:\n  def __init__(self): self.n = {READ}\nc = C()", "mapped": "c.n"},
    ],
    ids=lambda parts: parts["mapped"],
)
def test_a_value_that_the_source_does_not_show(parts, monkeypatch):
    write("edited.py", job_source(**parts))
    write("helper.py", f"N = {READ}")
    for value in (1, 2):
        monkeypatch.setenv("SETTING", str(value))
        write("setting", str(value))
        assert anew() == (value, 1, 1)
        assert anew() == (value, 0, 0)


def test_a_constant_that_only_the_reducer_uses_maps_nothing():
    write("edited.py", job_source(head="N = [1]", reduced="N[0]"))
    assert anew() == (1, 1, 1)
    write("edited.py", job_source(head="N = [2]", reduced="N[0]"))
    assert anew() == (2, 0, 1)
    sys.modules["edited"].N[0] = 3
    assert again()[0] == 3


def test_what_a_run_does_to_its_own_globals_is_no_change():
    head = "SEEN, TABLE = {}, None\ndef load():\n  global TABLE\n  TABLE = 'loaded'"
    write("edited.py", job_source(head, "def init_local(self): load()", "SEEN[line] = TABLE"))
    assert anew() == (1, 1, 1)
    assert again() == anew() == (1, 0, 0)


@pytest.mark.parametrize(
    ("use", "maps"),
    [
        ({"mapped": "self.n"}, 1),
        ({"reduced": "self.n"}, 0),
        ({"mapped": "getattr(self, 'n')", "reduced": "1 or self.n"}, 1),
    ],
)
def test_an_own_option_redoes_the_stages_that_use_it(use, maps):
    write("edited.py", job_source(body="n = luigi.IntParameter()", **use))
    assert anew(n=1) == (1, 1, 1)
    assert anew(n=2) == (2, maps, 1)


def test_two_jobs_of_one_module_do_not_share_a_result():
    write("edited.py", job_source() + "class Twin(Edited): pass")
    anew()
    assert not sys.modules["edited"].Twin(input_path="in", output_path="out").complete()


@pytest.mark.slow
def test_a_fresh_interpreter_runs_the_code_and_constants_that_the_caller_holds():
    write("edited.py", job_source(head="import helper", mapped="helper.N"))
    write("helper.py", "N = 1")
    assert anew() == (1, 1, 1)  # Polars has run here now, so two cores need a fresh interpreter.
    sys.modules["helper"].N = 2
    assert again(cores=2) == (2, 1, 1)
    write("edited.py", job_source(mapped="3"))
    assert again(cores=2, force=True) == (2, 1, 1)
    assert anew(cores=2) == (3, 1, 1)
    assert anew(cores=2) == (3, 0, 0)


@pytest.mark.slow
def test_a_job_in_a_script():
    def outcome(**parts):
        script(
            job_source(**parts)
            + "luigi.build([Edited(input_path='in', output_path='out')], local_scheduler=True)"
        )
        return result(), *call_counts()

    assert outcome() == ("k\t1\n", 1, 1)
    assert outcome() == ("k\t1\n", 0, 0)
    assert outcome(reduced="2") == ("k\t2\n", 0, 1)
    assert outcome(mapped="3") == ("k\t3\n", 1, 1)


def test_a_job_without_a_source_file():
    for mapped, expected in [(1, (1, 1)), (1, (0, 0)), (2, (1, 1))]:
        exec(job_source(mapped=mapped), cell := {"__name__": "notebook"})
        assert build(cell["Edited"](input_path="in", output_path="out", cores=1))
        assert (result(), call_counts()) == (f"k\t{mapped}\n", expected)


@pytest.mark.thorough
@pytest.mark.slow
def test_another_version_of_ours():
    Path("in").unlink()
    write_input()
    shutil.copytree(
        PROJECT / "engine/luigi_mapreduce", "luigi_mapreduce"
    )  # The current folder comes first on the path.
    finished(summing_command())
    assert call_counts() == (12, 12)
    with open("luigi_mapreduce/version.py", "a") as file:
        file.write("__version__ += '.post1'\n")
    assert "luigi-mapreduce changed" in finished(summing_command("--dry-run"))
    finished(summing_command())
    assert call_counts() == (12, 12)
    assert ran()["split"] == 1
