"""What a run shows in a terminal and in a log."""

import os
import pty
import subprocess

import pytest
from harness import build, command, environment, write

from luigi_mapreduce.views import progress
from luigi_mapreduce.views.progress import PlainLines, StageProgress
from tasks import AverageScore

WAITING_JOB = """
import os, time
from tasks import MapReduceTask

class Waits(MapReduceTask):
    def mapper(self, line):
        while line == "wait" and not os.path.exists("go"):
            time.sleep(0.02)
        yield line, 1
"""


def test_escape_codes_in_a_name_are_shown_and_chinese_lines_up(capsys):
    write("in", "张三,80\n\x1b[2Jamy,7\n[b]o,9\n")
    assert build(AverageScore(input_path="in", trace=True))
    said = capsys.readouterr().out
    assert "\x1b" not in said
    assert "  \\x1b[2Jamy  7\n  [b]o        9\n  张三        80\n" in said


def test_a_log_gets_one_plain_line_a_stage(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_IN_LOG", -1)
    stage, lines = StageProgress([10, 30], [True, False]), PlainLines()
    stage.update([0, 0.5])
    assert stage.done / stage.total == 25 / 40
    lines.show({"map": stage})
    stage.update([0, 1])
    lines.show({"map": stage})
    lines.show({"map": stage})
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("map 100%: 2/2 tasks, 1 reused")


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar_for_each_stage():
    write("waits.py", WAITING_JOB)
    write("in/a", "four\n")
    write("in/b", "wait\n")
    ours, theirs = pty.openpty()
    words = command("Waits", "--input", "in", module="waits")
    with subprocess.Popen(
        words, env=environment(TERM="xterm"), stdout=subprocess.DEVNULL, stderr=theirs
    ) as process:
        os.close(theirs)
        screen = b""
        while b"1/2 tasks" not in screen or b"merge" not in screen:
            screen += os.read(ours, 4096)
        write("go", "")
        with pytest.raises(OSError), open(ours, "rb") as rest:
            rest.read()
    assert process.returncode == 0
    assert all(word in screen for word in (b"split", b"shuffle", b"reduce", b" 50%", b"s left"))
