"""One submission of a job: its folder on the cluster, and the note by which a rerun picks it up."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop
from luigi_mapreduce.runners.hadoop.client.paths import literal
from luigi_mapreduce.runners.hadoop.client.result import RemoteResult
from luigi_mapreduce.runners.hadoop.submit.application import (
    SUCCEEDED,
    Application,
    ApplicationFailed,
    Watcher,
)
from luigi_mapreduce.runners.hadoop.wire import Message, Spec
from luigi_mapreduce.storage.commit import committed
from luigi_mapreduce.storage.layout import SUCCESS


class Note(msgspec.Struct):
    """Kept on disk from before a job can be running until nothing of it is needed."""

    target: str
    tag: str
    folder: str
    spec: Spec
    output: str
    """Where the result goes, if it stays on the cluster."""
    client: int = 0
    """The id of the process that submits the job."""


class Submission:
    """A job that has been submitted, or is about to be. `path` is where its note is kept."""

    def __init__(self, hadoop: Hadoop, note: Note, path: Path, watcher: Watcher) -> None:
        self.note = note
        self.application = Application(hadoop, note.tag, watcher, note.client)
        self._hadoop = hadoop
        self._path = path

    @classmethod
    def left_behind(cls, hadoop: Hadoop, path: Path, watcher: Watcher) -> "Submission | None":
        """Return the one whose note an earlier run left at `path`."""
        try:
            return cls(hadoop, msgspec.json.decode(path.read_bytes(), type=Note), path, watcher)
        except (OSError, msgspec.DecodeError):
            return None

    def run(self, words: list[str], settings: bytes, files: Mapping[str, bytes]) -> None:
        """Submit the job and wait for it."""

        def write_note() -> None:
            self.note.client = self.application.client
            with committed(self._path) as draft:
                draft.write(msgspec.json.encode(self.note))

        try:
            with self._killed_if_interrupted():
                self.application.run(words, settings, files, write_note)
        except ApplicationFailed:
            self.discard()
            raise

    def resume(self) -> bool:
        """Wait for the job, and say whether its output is there."""
        self.application.end_client()
        with self._killed_if_interrupted():
            state = self.application.wait()
        if state not in (SUCCEEDED, None):
            return False
        return any(self._hadoop.ls(literal(f"{self.note.folder}/{SUCCESS}")))

    def messages(self) -> Iterator[Message]:
        """Yield what the finished job's reducers sent, one reducer after another."""
        # Past 100,000 reducers, names no longer sort as their numbers do.
        widths = (5, 6) if self.note.spec.reducers > 100_000 else (5,)
        parts = [f"{literal(self.note.folder)}/part-{'[0-9]' * width}" for width in widths]
        lines = self._hadoop.lines("hadoop", "fs", *self._hadoop.defines(), "-text", *parts)
        return wire.from_lines(
            line for line in lines if line.startswith((wire.MORE, wire.LAST)) and line[-1:] == b"\n"
        )

    def restore(self) -> None:
        """Bring back an old result that a run was about to replace. Call this before `discard`."""
        if self.note.output:
            RemoteResult(self._hadoop, self.note.output).restore(self.note.tag)

    def discard(self) -> None:
        """Give up a job that is over."""
        with suppress(RunError):
            self.clear_away(self.note.spec.keep_at)

    def clear_away(self, kept_at: str) -> None:
        """Remove the job's folder, the map output at `kept_at`, and the note."""
        kept = [literal(kept_at) + "-*"] if kept_at else []
        self._hadoop.fs("-rm", "-r", "-f", "-skipTrash", literal(self.note.folder), *kept)
        self._path.unlink(missing_ok=True)

    @contextmanager
    def _killed_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            with suppress(RunError):
                self.application.kill()
                self.restore()
                self.discard()
            raise
