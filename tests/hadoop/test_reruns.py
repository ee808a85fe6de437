"""What a job reads on a node is shipped there, and counts for a rerun."""

import sqlite3
from contextlib import closing
from pathlib import Path

from harness import result, run, write

JOB = """
import os, sqlite3, subprocess, sys
import polars as pl
from luigi_mapreduce import MapReduceTask

def attempt(read):
    try:
        return str(read())
    except Exception:
        return "none"

def late():
    sys.path.insert(0, "lib")
    import weights
    return weights.WEIGHT

class Reads(MapReduceTask):
    def mapper(self, line):
        print(line, file=open("debug.log", "a"))
        reads = [
            lambda: open("plain").read(),
            lambda: os.path.exists("flag"),
            lambda: os.listdir("listed"),
            lambda: pl.read_csv("table.csv").item(),
            lambda: sqlite3.connect("w.db").execute("select * from w").fetchone()[0],
            lambda: subprocess.check_output(["cat", "by-program"], text=True),
            late,
        ]
        yield line, " ".join(map(attempt, reads))
"""
CHANGES = {
    "plain": "2",
    "flag": "",
    "listed/b": "",
    "table.csv": "n\n2\n",
    "by-program": "2",
    "lib/weights.py": "WEIGHT = 22",
}


def sql(script):
    with closing(sqlite3.connect("w.db")) as connection:
        connection.executescript(script)


def test_every_kind_of_read_is_shipped_and_a_change_to_it_is_seen(on_hadoop):
    for name, changed in CHANGES.items():
        write(name, changed.replace("2", "1"))
    Path("flag").unlink()
    Path("listed/b").rename("listed/a")
    sql("create table w as select 1 n")
    write("reads.py", JOB)
    flags = ["--input", write("in", "a\n"), "--output", "out", *on_hadoop]
    assert "Shipping that too" in run("Reads", *flags, module="reads")
    assert result() == "a\t1 False ['a'] 1 1 1 11\n"
    assert "is up to date" in run("Reads", *flags, module="reads")

    for name, changed in CHANGES.items():
        write(name, changed)
    sql("update w set n = 2")
    said = run("Reads", *flags, "--dry-run", module="reads")
    for name in ("plain", "flag", "listed", "table.csv", "by-program", "weights.py", "w.db"):
        assert f"{name} changed" in said
