"""Knows which processes belong to a cluster, and ends them.

Ids are reused, so each start draws a random mark that its daemons and their containers inherit in
the environment. A process counts only if it is in the recorded namespace and has that mark. Users'
clients do not have it.
"""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cluster.errors import ClusterError
from cluster.home import Home, replace_file

MARK_VARIABLE = "HADOOP_CLUSTER_MARK"
GRACE_SECONDS = 3
GIVE_UP_SECONDS = 30


def network_namespace(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/ns/net")


@dataclass
class Record:
    mark: str
    namespace: str
    holder: int
    daemons: list[int]

    def save(self, home: Home) -> None:
        # One line of words, which the shell commands read too.
        words = [self.mark, self.namespace, self.holder, *self.daemons]
        replace_file(home.process_record, " ".join(map(str, words)) + "\n")

    @classmethod
    def load(cls, home: Home) -> "Record | None":
        try:
            mark, namespace, holder, *daemons = home.process_record.read_text().split()
            return cls(mark, namespace, int(holder), [int(pid) for pid in daemons])
        except (FileNotFoundError, ValueError):
            return None

    def owns(self, pid: int) -> bool:
        try:
            if network_namespace(pid) != self.namespace:
                return False
            return f"{MARK_VARIABLE}={self.mark}".encode() in Path(
                f"/proc/{pid}/environ"
            ).read_bytes().split(b"\0")
        except OSError:
            return False

    def members(self) -> set[int]:
        """The daemons and the containers, even those whose NodeManager has died."""
        return {pid for entry in Path("/proc").glob("[0-9]*") if self.owns(pid := int(entry.name))}


def end(record: Record) -> None:
    began = time.monotonic()
    signalled: set[int] = set()
    while (members := record.members()) or any(map(_is_exiting, signalled)):
        waited = time.monotonic() - began
        if waited > GIVE_UP_SECONDS:
            raise ClusterError(
                f"These processes of the cluster did not end: {sorted(members or signalled)}"
            )
        # A NodeManager can linger for minutes after SIGTERM.
        patient = waited < GRACE_SECONDS
        for pid in members - signalled if patient else members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if patient else signal.SIGKILL)
        signalled |= members
        time.sleep(0.1)


def _is_exiting(pid: int) -> bool:
    """A dying JVM loses its environment before its last thread lets go of HDFS's locks."""
    try:
        return len(os.listdir(f"/proc/{pid}/task")) > 1
    except OSError:
        return False
