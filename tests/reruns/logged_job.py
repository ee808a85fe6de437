"""A job that logs every call that it gets, and that a test can hold at any record or key."""

import os
import time
from pathlib import Path

from luigi_mapreduce.cache.reads import unrecorded
from tasks import BadRecord, MapReduceTask


def called(method, argument):
    with unrecorded():  # These files are the test's controls, and no part of the result.
        obey(method, argument)


def obey(method, argument):
    with open("calls.log", "a") as log:
        log.write(f"{method} {argument}\n")
    if os.path.exists(f"do-{argument}"):
        exec(Path(f"do-{argument}").read_text())
    if os.path.exists(f"fail-{argument}"):
        raise ValueError("told to fail")
    if os.path.exists(f"exit-{argument}"):
        os._exit(0)
    if os.path.exists(f"hold-{argument}"):
        Path(f"held-{os.getpid()}").touch()
        while os.path.exists(f"hold-{argument}"):
            time.sleep(0.01)


class LoggedSum(MapReduceTask):
    def mapper(self, line):
        called("map", line)
        if line == "bad":
            raise BadRecord("no number")
        key, number = line.split()
        self.incr_counter("Numbers", "Total", int(number))
        yield key, int(number)

    def reducer(self, key, values):
        called("reduce", key)
        yield key, sum(values)
