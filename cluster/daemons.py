"""Starts, checks and stops HDFS, YARN and the history server."""

import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

from cluster import java, namespace, processes, settings
from cluster.errors import ClusterError
from cluster.home import Home
from cluster.processes import MARK_VARIABLE, Record

DAEMONS = {
    "namenode": "org.apache.hadoop.hdfs.server.namenode.NameNode",
    "datanode": "org.apache.hadoop.hdfs.server.datanode.DataNode",
    "resourcemanager": "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager",
    "historyserver": "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer",
}
NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
START_SECONDS = 240


def make_namespace(home: Home, java_home: Path) -> Record:
    mark = secrets.token_hex(16)
    holder = namespace.create(_environment(java_home, mark))
    record = Record(mark, processes.network_namespace(holder), holder, [])
    record.save(home)
    return record


def launch(home: Home, java_home: Path, record: Record, node_managers: int) -> None:
    """Start the daemons. The NodeManagers come last in the record."""
    scratch = home.data / "tmp"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    options = [
        "-Xmx512m",
        "-XX:TieredStopAtLevel=1",
        f"-Djava.io.tmpdir={scratch}",
        "-cp",
        home.classpath,
    ]
    options.append("-Dhadoop.root.logger=INFO,console")

    def spawn(name: str, *arguments: str) -> subprocess.Popen[bytes]:
        with (home.logs / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                namespace.inside(
                    record.holder, [*java.command(java_home, home), *options, *arguments]
                ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home.root,
                env=_environment(java_home, record.mark),
                start_new_session=True,
            )

    # The image is written last, so a format that was interrupted is done again.
    formatted = any(home.data.glob("dfs/name/current/fsimage_*"))
    if not formatted and spawn("format", DAEMONS["namenode"], "-format", "-force").wait():
        raise ClusterError(f"HDFS could not be formatted. See {home.logs / 'format.log'}")
    record.daemons = [spawn(name, main_class).pid for name, main_class in DAEMONS.items()]
    for number in range(node_managers):
        own = [
            f"-D{name}={value}".format_map(vars(home))
            for name, value in settings.of_node_manager(number).items()
        ]
        record.daemons.append(spawn(f"nodemanager-{number}", NODE_MANAGER, *own).pid)
    record.save(home)


def missing(record: Record) -> list[str]:
    """The names of the processes that should be running and are not."""
    names = [
        "holder",
        *DAEMONS,
        *(f"nodemanager-{number}" for number in range(len(node_managers(record)) or 1)),
    ]
    pids = dict(zip(names, [record.holder, *record.daemons], strict=False))
    return [name for name in names if name not in pids or not record.owns(pids[name])]


def node_managers(record: Record) -> list[int]:
    """Their process ids."""
    return record.daemons[len(DAEMONS) :]


def not_ready(record: Record) -> str | None:
    """Why a cluster whose processes all run takes no work."""
    command = namespace.inside(
        record.holder, [*namespace.python_script("probe.py"), str(len(node_managers(record)))]
    )
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    return (probe.stderr.strip() or "it does not answer") if probe.returncode else None


def wait_until_ready(home: Home, record: Record) -> None:
    deadline = time.monotonic() + START_SECONDS
    while reason := not_ready(record):
        time.sleep(0.5)
        if gone := missing(record):
            raise ClusterError(
                f"The cluster lost its {', '.join(gone)}. See the logs in {home.logs}"
            )
        if time.monotonic() > deadline:
            raise ClusterError(f"After {START_SECONDS} s, {reason}. See the logs in {home.logs}")


def make_user_folder(home: Home) -> None:
    """Relative HDFS paths start there. Inside the namespace every user is called root."""
    command = [str(home.bin / "hadoop"), "fs", "-mkdir", "-p", "/user/root"]
    if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
        raise ClusterError(f"HDFS takes no writes. See the logs in {home.logs}")


def stop(home: Home) -> None:
    if record := Record.load(home):
        processes.end(record)
        home.process_record.unlink()


def _environment(java_home: Path, mark: str) -> dict[str, str]:
    return {**os.environ, "JAVA_HOME": str(java_home), MARK_VARIABLE: mark}
