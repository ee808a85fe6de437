"""Comparing the two backends."""

import subprocess

from harness import PROJECT, counters, environment, result, run

SEARCH = {"PYTHONPATH": f"{environment()['PYTHONPATH']}:{PROJECT}/tests/hadoop"}
SAME_COUNTERS = [
    *("Map input records", "Map output records", "Combine input records", "Combine output records"),
    *("Reduce input groups", "Reduce input records", "Reduce output records", "Bytes Read", "Bytes Written"),
]


def same_on_both(on_hadoop, job, *flags, module="tasks"):
    """Returns what the run on Hadoop said. Its result is in `out`."""
    run(job, *flags, "--output", "local", module=module, **SEARCH)
    said = run(job, *flags, "--output", "out", *on_hadoop, module=module, **SEARCH)
    assert result("out") == result("local") != ""
    assert [counters("out")[name] for name in SAME_COUNTERS] == [counters("local")[name] for name in SAME_COUNTERS]
    return said


def hadoop(*words, program="hadoop"):
    return subprocess.run([program, *map(str, words)], capture_output=True, encoding="utf-8", check=True).stdout
