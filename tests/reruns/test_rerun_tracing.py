"""Reads that only the kernel sees, what happens where it may not be asked, and the same bytes."""

import getpass
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import dateutil
import psycopg2
import pytest
from harness import command, ran, result, write
from rerun_kit import finished, script, started

pytestmark = pytest.mark.slow

JOB = """
import os
from luigi_mapreduce import MapReduceTask
{head}

class Mine(MapReduceTask):
    {body}

    def mapper(self, line):
        yield line, {value}
"""


def define(value, head="", body=""):
    write("mine.py", JOB.format(value=value, head=head, body=body))
    if not os.path.exists("in"):
        write("in", "a\n")


def run(*flags, **variables):
    words = command("Mine", "--input", "in", "--output", "out", *flags, module="mine")
    return finished(words, **variables)


def why():
    return "\n".join(json.loads(Path("out/run.json").read_text())["reasons"])


@pytest.fixture
def database():
    """A PostgreSQL of the test's own, on loopback."""
    programs = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    if not programs[-1]:
        pytest.skip("needs PostgreSQL")
    folder = Path(programs[-1]).parent
    user = "postgres" if os.geteuid() == 0 else getpass.getuser()  # It refuses to run as root.
    as_user = ["setpriv", "--reuid", user] if os.geteuid() == 0 else []
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"host=127.0.0.1 port={port} user={user} dbname=postgres"
    with tempfile.TemporaryDirectory(dir="/tmp") as data:
        shutil.chown(data, user)
        initialise = [*as_user, folder / "initdb", "-D", data, "-A", "trust", "--no-sync"]
        subprocess.run(initialise, cwd=data, check=True, capture_output=True)
        serve = [folder / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with started(["env", "-C", data, *as_user, *serve]) as server:
            server.until(lambda: "ready to accept connections" in server.said)
            yield address
            server.terminate()
            server.wait()


def test_a_table_in_postgresql_is_read_again(database):
    def execute(statement):
        with psycopg2.connect(database) as connection:
            connection.cursor().execute(statement)
        connection.close()

    head = f"""
import dateutil
import psycopg2
def rate():
    cursor = psycopg2.connect({database!r}).cursor()
    cursor.execute("select rate from rates")
    return cursor.fetchone()[0]
"""
    define("rate()", head)
    execute("create table rates as select 2 as rate")
    run()
    execute("update rates set rate = 3")
    run()
    assert result() == "a\t3\n" and "opens a connection" in why()


def test_where_tracing_is_refused_only_what_python_opens_is_claimed():
    def untraced():
        return run(LUIGI_MAPREDUCE_PTRACE="0")

    define("open('n').read()")
    for number in "12":
        write("n", number)
        untraced()
    assert result() == "a\t2\n" and "is up to date" in untraced()

    define("pl.read_csv('n').columns[0]", "import polars as pl")
    for number in "34":
        write("n", number)
        untraced()
    assert result() == "a\t4\n" and "where tracing is refused" in why()


def test_a_copy_of_the_project_is_up_to_date_and_has_reads_of_its_own(monkeypatch):
    head = "from pathlib import Path\nHERE = Path(__file__).parent"
    os.mkdir("one")
    monkeypatch.chdir("one")
    define("(HERE / 'n').read_text()", head)
    write("n", "1")
    run()
    shutil.copytree(".", "../two")
    monkeypatch.chdir("../two")
    define("(HERE / 'n').read_text()", head, '"""A new docstring."""')
    assert "is up to date" in run() or ran()["map"] == 0
    write("n", "2")
    run()
    assert result() == "a\t2\n"


def test_a_package_that_luigi_has_loaded_counts_if_the_job_uses_it():
    shutil.copytree(Path(dateutil.__file__).parent, "site-packages/dateutil")
    start = "import sys; sys.path.insert(0, 'site-packages'); import luigi; luigi.run()"
    words = ["--module", "mine", "Mine", "--local-scheduler", "--input", "in", "--output", "out"]
    define("dateutil.easter.easter(2026).day", "import dateutil.easter")
    finished([sys.executable, "-c", start, *words])
    with open("site-packages/dateutil/easter.py", "a") as source:
        source.write("easter = lambda year: datetime.date(year, 1, 31)")
    finished([sys.executable, "-c", start, *words])
    assert result() == "a\t31\n" and "the package dateutil changed" in why()


def test_a_model_that_has_used_its_threads_neither_hangs_nor_is_redone():
    head = """
import numpy
from sklearn.ensemble import HistGradientBoostingClassifier
POINTS = numpy.random.default_rng(0).random((50, 2))
MODEL = HistGradientBoostingClassifier(max_iter=1).fit(POINTS, POINTS.sum(1) > 1)
"""
    define("len(MODEL.predict([[0, 0]]))", head)
    run(OMP_NUM_THREADS="2")
    assert result() == "a\t1\n" and "is up to date" in run(OMP_NUM_THREADS="2")


def test_sets_and_seeded_generators_give_the_same_bytes_and_each_task_its_own_numbers():
    head = """
import random, numpy.random
random.seed(42)
numpy.random.seed(42)
OWN, NEWER, OLDER = random.Random(1), numpy.random.default_rng(1), numpy.random.RandomState(1)
ORDER = list(set("abcdefgh"))
"""
    write("in", "".join(f"{number}\n" for number in range(4)))
    numbers = "random.random(), numpy.random.rand(), OWN.random(), NEWER.random(), OLDER.rand()"
    define(f"({numbers}, *ORDER, *set('stuvwxyz'))", head)
    results = []
    for seed in "12":
        run("--force", "--split-size", 2, "--workers", seed, PYTHONHASHSEED=seed)
        results.append(result())
    assert results[0] == results[1] and ran()["map"] > 1
    rows = [line.split() for line in result().splitlines()]
    assert [len({row[field] for row in rows}) for field in range(1, 6)] == [4] * 5


def test_a_librarys_state_from_init_local_or_a_script_reaches_the_tasks():
    third = "decimal.Decimal(1) / 3"
    define(third, "import decimal", "def init_local(self): decimal.getcontext().prec = 2")
    run()
    assert result() == "a\t0.33\n"

    define(third, "import decimal, luigi")
    start = """
decimal.getcontext().prec = 3
assert luigi.build([Mine(input_path="in", output_path="out")], local_scheduler=True, workers=2)
"""
    script(Path("mine.py").read_text() + start)
    assert result() == "a\t0.333\n"


def test_a_job_that_asks_the_clock_is_redone_on_another_day():
    """The two zones are 26 hours apart, so their dates always differ."""
    head = "import datetime, time\nos.environ['TZ'] = ZONE = open('zone').read(); time.tzset()"
    define("datetime.date.today()", head)
    write("zone", "WEST+12")
    run()
    assert "is up to date" in run()
    write("zone", "EAST-14")
    run()
    assert "today's date changed" in why()


def test_nothing_that_a_task_starts_outlives_it():
    head = """
import functools, subprocess
from concurrent.futures import ProcessPoolExecutor
pool = functools.cache(lambda: ProcessPoolExecutor(1))
def sleeper():
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid
"""
    define("pool().submit(sleeper).result()", head)
    run()
    status = Path("/proc", result().split()[1], "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_an_edit_within_the_second_is_run():
    for value in "12":
        define(value)
        os.utime("mine.py", (1e9, 1e9))
        if value == "1":
            script("import py_compile; py_compile.compile('mine.py')")
    run()
    assert result() == "a\t2\n"
