"""The answers of a memoized mapper, which outlast the task that paid for them.

They lie in one SQLite file in `_work/`. An answer's key is a hash of the record and of the mapper's
code. Its row names the task that made it, and it holds while what that task had read is unchanged.

A task locks one byte of a second file for each record that it asks about, until the answer is
saved. So two workers never pay for equal records, and a killed one leaves nothing locked.
"""

import errno
import fcntl
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.reads import UNTRACKED, Reads
from luigi_mapreduce.cache.work import MEMO
from luigi_mapreduce.errors import RunError

LOCKS = "lock.memo"
TOKEN_SIZE = 8
"""The lock file starts with so many random bytes, which change whenever answers are saved."""
SHORTEST_WAIT, LONGEST_WAIT = 0.2, 3.0
"""The seconds between two saves. Within these bounds, saving takes a tenth of the time."""
MOST_UNSAVED = 1000
"""The kernel searches a file's locks one by one."""
KEYS_IN_QUERY = 500
# These show only that the mapper has asked a service or a program, which is what it is for.
VOUCHED_FOR = (f"{UNTRACKED}:opens a connection", "environment:", "date:")
TABLES = """
    CREATE TABLE IF NOT EXISTS tasks (
        id INTEGER PRIMARY KEY, run TEXT, version INTEGER, reads BLOB
    );
    CREATE TABLE IF NOT EXISTS answers (
        key BLOB NOT NULL UNIQUE, task INTEGER, version INTEGER, answer BLOB
    );
"""

_current: "ContextVar[Memo | None]" = ContextVar("memo", default=None)


@dataclass(frozen=True, kw_only=True)
class MemoOptions:
    """What one task's memo is told of its attempt."""

    folder: Path
    run_id: str
    reuse: bool
    """Whether the answers of other runs count."""
    fingerprints: Mapping[str, str]
    """A hash of all that each memoized function reaches, by its qualified name."""
    knows_files: bool
    """Whether the mapper may ask which file its record came from."""
    reads_so_far: Callable[[], Reads]


class _Verdict(NamedTuple):
    """Whether another task's answers hold, as of one version of its growing reads."""

    version: int
    holds: bool


class Memo:
    """One task's view of the answers. Its files are opened when it is first asked."""

    def __init__(self, options: MemoOptions) -> None:
        self.options = options
        self.borrowed: Reads = {}
        """What was read for the answers that this task took from others."""
        self._database: Any = None
        self._locks = -1
        self._files = ExitStack()
        self._id = secrets.randbits(63)
        self._version = 0
        self._saved_reads: Reads | None = None
        self._unsaved: dict[bytes, bytes] = {}
        self._next_save = time.monotonic() + SHORTEST_WAIT
        self._token = b""
        self._verdicts: dict[int, _Verdict] = {}

    @property
    def is_used(self) -> bool:
        """Return True once the task has looked for an answer."""
        return self._database is not None

    def look_up(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the answers that are known for some keys."""
        with self._using_files():
            self._token = os.pread(self._locks, TOKEN_SIZE, 0)
        self.save_if_due()
        unsaved = {key: self._unsaved[key] for key in keys if key in self._unsaved}
        return self._stored(keys) | unsaved

    def claim(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """Wait until no other task is asking about these keys, and keep the others from it.

        Returns the answers that have come since `look_up`.
        """
        if not all(self._lock(key, fcntl.LOCK_NB) for key in keys):
            # A task that waits holds only lower keys, so no two can wait for each other.
            self.save()
            for key in sorted(keys):
                self._lock(key, 0)
        has_news = os.pread(self._locks, TOKEN_SIZE, 0) != self._token
        return self._stored(keys) if has_news else {}

    def add(self, key: bytes, answer: bytes) -> None:
        """Keep an answer, until it is saved."""
        self._unsaved[key] = answer

    def save_if_due(self) -> None:
        """Save, unless that was done a moment ago. Call it between two calls of the mapper."""
        if len(self._unsaved) >= MOST_UNSAVED or time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        """Store the new answers with all that the task has read, and let go of their keys."""
        started = time.monotonic()
        if self._unsaved:
            self._write(without_vouched(self.options.reads_so_far()))
            self._unsaved = {}
        fcntl.lockf(self._locks, fcntl.LOCK_UN)
        now = time.monotonic()
        self._next_save = now + min(LONGEST_WAIT, max(SHORTEST_WAIT, 10 * (now - started)))

    def close(self) -> None:
        """Save what is left, and close the files."""
        if self.is_used:
            try:
                self.save()
            finally:
                with reads.unrecorded():
                    self._files.close()

    def _write(self, found: Reads) -> None:
        with self._using_files(), self._database:
            if found != self._saved_reads:
                self._version += 1
                task = (self._id, self.options.run_id, self._version, msgspec.json.encode(found))
                self._database.execute("REPLACE INTO tasks VALUES (?, ?, ?, ?)", task)
            rows = [(key, self._id, self._version, each) for key, each in self._unsaved.items()]
            self._database.executemany("REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)
        self._saved_reads = found
        os.pwrite(self._locks, secrets.token_bytes(TOKEN_SIZE), 0)

    def _stored(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        found = {}
        remaining = iter(keys)
        with self._using_files():
            while some := list(islice(remaining, KEYS_IN_QUERY)):
                query = f"SELECT * FROM answers WHERE key IN ({','.join('?' * len(some))})"
                for key, task, version, answer in self._database.execute(query, some).fetchall():
                    if task == self._id or self._holds(task, version):
                        found[key] = answer
        return found

    def _holds(self, task: int, version: int) -> bool:
        """Return True if another task's answer can be taken. Its reads are then this task's."""
        verdict = self._verdicts.get(task)
        if verdict is None or verdict.version < version:
            query = "SELECT run, version, reads FROM tasks WHERE id = ?"
            ((run_id, latest, data),) = self._database.execute(query, [task]).fetchall()
            found = msgspec.json.decode(data, type=Reads)
            unchecked = dict(found.items() - self.borrowed.items())
            can_be_checked = self.options.reuse and not reads.has_untracked(found)
            may_serve = can_be_checked or run_id == self.options.run_id
            verdict = _Verdict(latest, may_serve and reads.is_unchanged(unchecked))
            self._verdicts[task] = verdict
            if verdict.holds:
                self.borrowed |= found
        return verdict.holds

    def _lock(self, key: bytes, flags: int) -> bool:
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | flags, 1, int.from_bytes(key[:7]))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    @contextmanager
    def _using_files(self) -> Iterator[None]:
        """Open the files if need be, and keep their use out of the job's reads."""
        path = self.options.folder / MEMO
        with reads.unrecorded():
            import sqlite3

            try:
                if self._database is None:
                    self._locks = os.open(path.with_name(LOCKS), os.O_RDWR | os.O_CREAT, 0o666)
                    self._files.callback(os.close, self._locks)
                    # There is no write-ahead log, since assistants may share the file over NFS.
                    self._database = sqlite3.connect(path, 600, isolation_level="IMMEDIATE")
                    self._files.callback(self._database.close)
                    self._database.executescript(TABLES)
                yield
            except sqlite3.Error as error:
                raise RunError(
                    f"Cannot use the memoized answers in {path}: {error}. "
                    "If the file is damaged, delete it, and every record is mapped again."
                ) from None


@contextmanager
def serving(options: MemoOptions) -> Iterator[Memo]:
    """Give the mappers of one task a memo, which is saved even if the task fails."""
    memo = Memo(options)
    token = _current.set(memo)
    try:
        yield memo
    finally:
        _current.reset(token)
        memo.close()


def current() -> Memo | None:
    """Return the memo of the task that is running."""
    return _current.get()


def without_vouched(found: Reads) -> Reads:
    """Return some reads, less those for which a memoized mapper is not redone.

    >>> without_vouched({"untracked:opens a connection": "", "file:rates": "5f2c"})
    {'file:rates': '5f2c'}
    """
    return {key: value for key, value in found.items() if key not in VOUCHED_FOR}
