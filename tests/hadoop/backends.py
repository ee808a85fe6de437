"""Comparing the two backends."""

import secrets
import subprocess
from pathlib import Path

from harness import PROJECT, counters, environment, result, run

SEARCH = {"PYTHONPATH": f"{environment()['PYTHONPATH']}:{PROJECT}/tests/hadoop"}
SAME_COUNTERS = [
    *("Map input records", "Map output records", "Combine input records", "Combine output records"),
    *(
        "Reduce input groups",
        "Reduce input records",
        "Reduce output records",
        "Bytes Read",
        "Bytes Written",
    ),
]


def same_on_both(on_hadoop, job, *flags, module="tasks"):
    """Returns what the run on Hadoop said. Its result is in `out`."""
    run(job, *flags, "--output", "local", module=module, **SEARCH)
    said = run(job, *flags, "--output", "out", *on_hadoop, module=module, **SEARCH)
    assert result("out") == result("local") != ""
    assert [counters("out")[name] for name in SAME_COUNTERS] == [
        counters("local")[name] for name in SAME_COUNTERS
    ]
    return said


def failing_once(pattern):
    """Shell code by which the first command that has `pattern` among its words fails."""
    done = Path(f"failed-{secrets.token_hex(4)}").absolute()
    fail = 'echo "fs: Connection reset" >&2 && exit 1'
    return f'case " $* " in *{pattern}*) mkdir {done} 2>/dev/null && {fail};; esac'


def verbs(log):
    """What the client called since the wrapper was installed, as in `-ls` or `jar`."""
    calls = [line.split() for line in log.read_text().splitlines()]
    return [
        next(w for w in words if w.startswith("-") and w != "-D") if words[1] == "fs" else words[1]
        for words in calls
    ]


def hadoop(*words, program="hadoop"):
    return subprocess.run(
        [program, *map(str, words)], capture_output=True, encoding="utf-8", check=True
    ).stdout
