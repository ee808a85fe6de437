"""The one-machine Hadoop: closed to the network, and of use even with no namespace."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cluster.home import Home
from cluster.processes import Record, network_namespace

PROJECT = Path(__file__).parents[2]
LISTEN = "0A"
SHUFFLE_PORT = 13562


def run(*command: str | Path, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=PROJECT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )


def cluster(
    action: str, home: Path, *flags: str, **environment: str
) -> subprocess.CompletedProcess[str]:
    return run(sys.executable, "-m", "cluster", action, "--home", home, *flags, **environment)


def listening_ports_by_inode(pid: int) -> dict[str, int]:
    """The listening sockets of the network namespace that the process is in."""
    tables = [
        table for name in ("tcp", "tcp6") if (table := Path(f"/proc/{pid}/net/{name}")).exists()
    ]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[9]: int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == LISTEN}


@pytest.mark.yarn
def test_no_port_is_open_outside_the_namespace(yarn_home: Path) -> None:
    record = Record.load(Home(yarn_home))
    assert record and record.daemons

    namespaces = {network_namespace(pid) for pid in [record.holder, *record.daemons]}
    assert namespaces == {record.namespace}
    assert record.namespace != network_namespace(os.getpid())

    interfaces = Path(f"/proc/{record.holder}/net/dev").read_text().splitlines()[2:]
    assert [line.partition(":")[0].strip() for line in interfaces] == ["lo"]

    inside = listening_ports_by_inode(record.holder)
    assert SHUFFLE_PORT in inside.values()
    assert not inside.keys() & listening_ports_by_inode(os.getpid()).keys()


@pytest.mark.yarn
def test_starting_a_running_cluster_changes_nothing(yarn_home: Path) -> None:
    before = Record.load(Home(yarn_home))
    assert cluster("start", yarn_home, "--strict").returncode == 0
    assert cluster("start", yarn_home).returncode == 1
    assert Record.load(Home(yarn_home)) == before
    assert cluster("status", yarn_home).returncode == 0


@pytest.mark.yarn
def test_a_reused_process_id_is_neither_entered_nor_ended(yarn_home: Path, tmp_path: Path) -> None:
    home = Home(tmp_path)
    command = tmp_path / "hadoop"
    script = (yarn_home / "bin/hadoop").read_text()
    command.write_text(script.replace(str(Home(yarn_home).root), str(home.root)))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        Record("stale", network_namespace(bystander.pid), bystander.pid, []).save(home)

        listing = run("sh", command, "fs", "-ls", "/")
        assert listing.returncode == 1
        assert "is not running" in listing.stderr
        assert cluster("status", tmp_path).returncode == 1
        assert cluster("stop", tmp_path).returncode == 0
        assert bystander.poll() is None


def test_without_unshare_it_sets_up_the_local_runner(
    local_runner_home: Path, tmp_path: Path
) -> None:
    home = tmp_path / "home"
    home.mkdir()
    (home / "share").symlink_to(local_runner_home.resolve() / "share")
    only_java = tmp_path / "path"
    only_java.mkdir()
    if java := shutil.which("java"):
        (only_java / "java").symlink_to(java)

    started = cluster("start", home, PATH=str(only_java))
    assert started.returncode == 0, started.stderr
    assert "`unshare` is not on PATH" in started.stdout
    assert "local runner" in cluster("status", home).stdout
    assert Record.load(Home(home)) is None

    words, counts = tmp_path / "words.txt", tmp_path / "counts"
    words.write_text("b\na\nb\n")
    job = run(
        home / "bin/mapred",
        "streaming",
        "-input",
        words,
        "-output",
        counts,
        "-mapper",
        "cat",
        "-reducer",
        "uniq -c",
    )
    assert job.returncode == 0, job.stderr
    assert "map 100% reduce 100%" in job.stderr
    assert (counts / "part-00000").read_text().split() == ["1", "a", "2", "b"]
