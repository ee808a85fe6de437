"""Seeing every file that a process tree opens or asks for, in C and in other programs too.

A process forks, and the parent follows the child and all its descendants with ptrace. A seccomp
filter stops them only at the calls that name a file or a peer. Seccomp's own notifications would
not do: a signal makes the waiting call fail.

The tracer also ends the tree. If it is killed, the kernel kills all that it traces.
"""

import ctypes
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

from luigi_mapreduce.processes import events, family, syscalls
from luigi_mapreduce.processes.events import MARKER, Event
from luigi_mapreduce.processes.family import libc

SWITCH = "LUIGI_MAPREDUCE_PTRACE"
"""A variable that turns tracing off when it is 0, so that a debugger or a profiler can attach."""

# ptrace's requests, events and options, from <linux/ptrace.h>.
CONTINUE, GET_EVENT_MESSAGE, SEIZE, LISTEN, GET_SYSCALL_INFO = 7, 0x4201, 0x4206, 0x4208, 0x420E
FORK, VFORK, CLONE, EXEC, SECCOMP, STOP = 1, 2, 3, 4, 7, 128
KILL_ON_EXIT = 0x100000
OPTIONS = KILL_ON_EXIT | sum(1 << event for event in (FORK, VFORK, CLONE, EXEC, SECCOMP))
WAIT_FOR_THREADS_TOO = 0x40000000
SET_SECCOMP, FILTER_MODE, SET_NO_NEW_PRIVILEGES = 22, 2, 38
CURRENT_FOLDER = -100
LONGEST_PATH = PAGE = 4096
# A read is logged once, since only what it found first counts.
LOGGED_ONCE = ("ask", "open", "run", "read link", "connect", "lost")


def fork_traced(in_tracer: Callable[[], None] = lambda: None) -> None:
    """Fork, and return only in the child. The parent calls `in_tracer`, and follows the child.

    Where the system refuses to trace, `events.is_traced` stays False.
    """
    parent = os.getpid()
    family.adopt_orphans()
    verdict, to_child = os.pipe()
    if child := os.fork():
        os.write(to_child, b"1" if _seize(child) else b"0")
        in_tracer()
        _exit_as(Tracer(child).follow())
    family.tie_to_parent(parent)
    is_seized = os.read(verdict, 1) == b"1"
    os.close(verdict)
    os.close(to_child)
    if is_seized:
        _install_filter()
    # A process that could not be seized may have a tracer of ours already, further up.
    events.is_traced = True
    events.is_traced = _is_heard()


class Log:
    """The file to which one recording's events go. It is closed with its last process."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        self._seen: set[Event] = set()

    def add(self, event: Event) -> None:
        """Append an event, with the status of its path."""
        if event in self._seen:
            return
        if event.action in LOGGED_ONCE:
            self._seen.add(event)
        status = events.status_of(os.path.join(event.folder, event.path))
        self._file.write(events.encode(event._replace(status=status)))

    def __del__(self) -> None:
        self._file.close()


@dataclass
class Process:
    """What the threads of a process share."""

    log: Log | None = None
    is_program: bool = False


@dataclass
class Thread:
    """What a thread has told the tracer of itself."""

    process: Process
    pause: bool = False
    library: bool = False
    is_ignored: bool = False


class Tracer:
    """Follows a child and its descendants, and logs the calls of those that ask for it."""

    def __init__(self, child: int) -> None:
        self._child = child
        self._threads = {child: Thread(Process())}
        # A new thread may stop before its creator has said whose it is.
        self._unclaimed: set[int] = set()
        self._buffer = ctypes.create_string_buffer(LONGEST_PATH)

    def follow(self) -> int:
        """Return the child's wait status, once it has ended."""
        while True:
            thread, status = os.waitpid(-1, WAIT_FOR_THREADS_TOO if sys.platform == "linux" else 0)
            if os.WIFSTOPPED(status):
                self._resume(thread, event=status >> 16, number=os.WSTOPSIG(status))
            elif thread == self._child:
                return status
            else:
                self._threads.pop(thread, None)

    def _resume(self, thread: int, event: int, number: int) -> None:
        if thread not in self._threads:
            self._unclaimed.add(thread)
            return
        if event in (FORK, VFORK, CLONE):
            self._adopt(thread, is_thread=event == CLONE)
        elif event == SECCOMP:
            self._at_call(thread)
        elif event == EXEC:
            self._at_new_program(thread)
        is_suspended = event == STOP and number != signal.SIGTRAP
        # A stop with no event is a signal on its way, which is passed on.
        _ptrace(LISTEN if is_suspended else CONTINUE, thread, 0, 0 if event else number)

    def _adopt(self, creator: int, is_thread: bool) -> None:
        message = ctypes.c_ulong()
        if not _ptrace(GET_EVENT_MESSAGE, creator, 0, ctypes.addressof(message)):
            return
        own = self._threads[creator]
        if is_thread:  # A pool that starts during a pause may work for the job later.
            new = Thread(own.process, is_ignored=own.is_ignored)
        else:
            new = replace(own, process=replace(own.process))
        self._threads[message.value] = new
        if message.value in self._unclaimed:
            self._unclaimed.remove(message.value)
            _ptrace(CONTINUE, message.value, 0, 0)

    def _at_new_program(self, thread: int) -> None:
        """The kernel opens a script's interpreter by itself, with no call."""
        own = self._threads[thread]
        own.process.is_program = True
        with suppress(OSError):
            self._log(own, Event("open", os.readlink(f"/proc/{thread}/exe")))

    def _at_call(self, thread: int) -> None:
        own = self._threads[thread]
        try:
            for event in self._events_of_call(thread):
                if event.path.startswith(MARKER):
                    self._obey(thread, *event.path.removeprefix(MARKER).split("/"))
                else:
                    self._log(own, event)
        except OSError:
            with suppress(OSError):
                self._log(own, Event("lost"))

    def _log(self, own: Thread, event: Event) -> None:
        log = own.process.log
        if log and not (own.pause or own.is_ignored):
            log.add(
                event._replace(by_program=own.process.is_program, in_library_import=own.library)
            )

    def _obey(self, thread: int, word: str, argument: str = "") -> None:
        own = self._threads[thread]
        if word == "begin":
            own.process.log = Log(f"/proc/{thread}/fd/{argument}")
            own.process.is_program = False  # It is a task, even if a program has started it.
        elif word == "end":
            own.process.log = None
        elif word == "ignore":
            own.is_ignored = True
        elif word in ("pause", "library"):
            setattr(own, word, argument == "on")

    def _events_of_call(self, thread: int) -> Iterator[Event]:
        """Yield what a stopped thread is about to do. Raises OSError if that cannot be seen."""
        if not _ptrace(GET_SYSCALL_INFO, thread, LONGEST_PATH, ctypes.addressof(self._buffer)):
            raise OSError
        architecture, number, *arguments = struct.unpack_from("4xI16x7Q", self._buffer)
        if architecture != syscalls.ARCHITECTURE or number not in syscalls.OPERANDS:
            raise OSError
        own = self._threads[thread]
        is_logged = own.process.log and not (own.pause or own.is_ignored)
        if not (is_logged or number in syscalls.ACCESS_NUMBERS):
            return
        for action, folder_at, path_at, flags_at in syscalls.OPERANDS[number]:
            if not arguments[path_at]:
                continue
            flags = 0 if flags_at is None else arguments[flags_at]
            if action == "open by struct":
                action, flags = "open", int.from_bytes(self._read(thread, flags)[:8], "little")
            elif action == "run":
                flags = self._is_named_without_folder(thread, flags)
            data = self._read(thread, arguments[path_at])
            if action == "connect":
                yield from _connection(data)
                continue
            path = os.fsdecode(data[: data.find(0)])
            folder = ""
            if is_logged and not path.startswith("/"):
                folder = _folder_of(thread, None if folder_at is None else arguments[folder_at])
            if path:
                yield Event(action, path, folder, flags & 0xFFFFFFFF)

    def _is_named_without_folder(self, thread: int, words: int) -> bool:
        """Return True if a program's first word shows that it was looked up on PATH."""
        first = int.from_bytes(self._read(thread, words)[:8], sys.byteorder) if words else 0
        return bool(first) and b"/" not in self._read(thread, first).partition(b"\0")[0]

    def _read(self, thread: int, address: int) -> bytes:
        """Read a path's worth of memory. The second page may not be there, so it is asked apart."""
        first = PAGE - address % PAGE
        ours = struct.pack("PN", ctypes.addressof(self._buffer), LONGEST_PATH)
        theirs = struct.pack("PNPN", address, first, address + first, LONGEST_PATH - first)
        size = libc.process_vm_readv(thread, ours, 1, theirs, 2, 0)
        if size <= 0:
            raise OSError
        return ctypes.string_at(self._buffer, size)


def _connection(address: bytes) -> Iterator[Event]:
    """A local socket is given by its path. The kernel's own families are no peers."""
    kind = int.from_bytes(address[:2], sys.byteorder)
    if kind == socket.AF_UNIX:
        yield Event("connect", os.fsdecode(address[2:110].partition(b"\0")[0]))
    elif kind not in (socket.AF_UNSPEC, socket.AF_NETLINK):
        yield Event("connect")


def _folder_of(thread: int, argument: int | None) -> str:
    descriptor = CURRENT_FOLDER if argument is None else ctypes.c_int(argument).value
    link = "cwd" if descriptor == CURRENT_FOLDER else f"fd/{descriptor}"
    return os.readlink(f"/proc/{thread}/{link}")


def _ptrace(request: int, thread: int, address: int, data: int) -> bool:
    return bool(libc.ptrace(*map(ctypes.c_long, (request, thread, address, data))) >= 0)


def _seize(child: int) -> bool:
    is_known = sys.platform == "linux" and syscalls.ARCHITECTURE is not None
    return is_known and os.environ.get(SWITCH) != "0" and _ptrace(SEIZE, child, 0, OPTIONS)


def _install_filter() -> bool:
    program = syscalls.seccomp_program()
    code = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(
        struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    )
    return family.prctl(SET_NO_NEW_PRIVILEGES, 1) and family.prctl(
        SET_SECCOMP, FILTER_MODE, ctypes.addressof(header)
    )


def _is_heard() -> bool:
    """Return True if the tracer logs a trial call. An old kernel or a sandbox may not let it."""
    with events.logged_by_tracer() as heard:
        os.access("trial", os.F_OK)
    return [event.path for event in heard] == ["trial"]


def _exit_as(status: int) -> NoReturn:
    family.kill_descendants(os.getpid())
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)
