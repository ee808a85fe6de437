"""The folder that holds one Hadoop, laid out as a HADOOP_HOME."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.errors import ClusterError


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.bin = self.root / "bin"
        self.configuration = self.root / "etc/hadoop"
        self.share = self.root / "share/hadoop"
        self.data = self.root / "data"
        self.logs = self.root / "logs"
        self.process_record = self.root / "processes"
        self.local_runner_flag = self.root / "local-runner"
        self.classpath = f"{self.configuration}:{self.share}/common/lib/*"

    def check_path(self) -> None:
        # YARN pastes paths unquoted into scripts, and the local runner looks for "a b" as "a%20b".
        if found := re.search(r"[^A-Za-z0-9_./+@-]", str(self.root)):
            raise ClusterError(
                f"Hadoop cannot work in a path with {found[0]!r}: {self.root}. Pass another --home."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let one start or stop run at a time."""
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    """Write in one step, since a running command may be reading the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(text, encoding="utf-8")
    draft.chmod(mode)
    draft.replace(path)
