"""The client's side of a child process: getting one, calling functions in it, and ending it."""

import fcntl
import os
import pickle
import select
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, TypeVar

from luigi_mapreduce.errors import TransientError
from luigi_mapreduce.processes import family, fork_server, server
from luigi_mapreduce.processes.fork_server import DETACH, NUMBER, RAISED, RELAYED

T = TypeVar("T")


class Layer(NamedTuple):
    """Something that a child loads, and that later children inherit if forks are then safe."""

    name: str
    load: Callable[[], object]
    idle_seconds: float
    """How long the process that has loaded it waits for another client."""


class Child:
    """A process that runs the functions that it is sent. It is killed when this is closed."""

    def __init__(self, pid: int, calls: Connection, control: socket.socket | None) -> None:
        self.pid = pid
        self.on_relayed: Callable[..., None] = lambda *_: None
        self._calls = calls
        self._control = control

    @classmethod
    def from_server(cls, address: str) -> "Child | None":
        """Return a fork of the server at an address, or None if none answers there."""
        calls, theirs = Pipe()
        control = socket.socket(socket.AF_UNIX)
        with suppress(FileNotFoundError, ConnectionError), theirs, _standard_streams() as streams:
            control.connect(address)
            socket.send_fds(control, [b"f"], [theirs.fileno(), *streams])
            if (pid := _receive_number(control)) is not None:
                return cls(pid, calls, control)
        control.close()
        calls.close()
        return None

    @classmethod
    def from_this_process(cls) -> "Child":
        """Return a fork of this very process, with all its state. It is not traced."""
        calls, theirs = Pipe()
        parent = os.getpid()
        fork_server.flush_files()
        if not (pid := os.fork()):
            family.tie_to_parent(parent)
            calls.close()
            fork_server.Client(theirs).obey()
        theirs.close()
        return cls(pid, calls, None)

    def call(self, function: Callable[[], T], is_last: bool = False) -> T:
        """Return `function()` from the child, or raise what it raised."""
        with suppress(ConnectionError):
            self._calls.send((pickle.dumps(function), is_last))
        while True:
            kind, value = self._receive()
            if kind == RELAYED:
                self.on_relayed(*value)
            elif kind == RAISED:
                raise value
            else:
                return value  # type: ignore[no-any-return]

    def interrupt(self, patience: float) -> None:
        """Ask the child to stop, and give it some seconds to clean up."""
        with suppress(OSError, EOFError, TransientError):
            os.kill(self.pid, signal.SIGTERM)
            while self._calls.poll(patience):
                kind, value = self._calls.recv()
                if kind == RELAYED:
                    self.on_relayed(*value)

    def detach(self) -> None:
        """Let the child live on without this client."""
        assert self._control
        with suppress(ConnectionError):
            self._control.send(DETACH)
        self.close()

    def close(self) -> None:
        """End the child, with all that it has started."""
        self._calls.close()
        if self._control:
            self._control.close()
        elif self.pid:
            family.kill_descendants(self.pid)
            os.kill(self.pid, signal.SIGKILL)
            self._exit_code()

    def _receive(self) -> tuple[str, Any]:
        # Unlike a read, a poll is cut short by a signal even under Polars' handler.
        while not self._calls.poll(1) and not self._has_ended():
            pass
        with suppress(EOFError, OSError):
            if self._calls.poll():
                return self._calls.recv()  # type: ignore[no-any-return]
        code = self._exit_code()
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        advice = "If it ran out of memory, lower --memory or --workers."
        if code == 0:
            advice = "The job's code may have ended the process, as os._exit does."
        raise TransientError(f"A worker died ({how}). {advice}")

    def _has_ended(self) -> bool:
        """A process that the child has forked may keep its connection open."""
        if self._control:
            poll = select.poll()
            poll.register(self._control, select.POLLIN)
            return bool(poll.poll(0))
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def _exit_code(self) -> int:
        if self._control:
            code = _receive_number(self._control)
            return -signal.SIGKILL if code is None else code  # It was killed with its server.
        _, status = os.waitpid(self.pid, 0)
        self.pid = 0
        return os.waitstatus_to_exitcode(status)


def child_with(layers: Sequence[Layer]) -> Child:
    """Return a child of the server that has loaded the layers, each on top of the one before."""
    if not layers:
        return _child_of_base_server()
    *lower, top = layers
    address = _address_of(top.name)
    if child := Child.from_server(address):
        return child
    with ExitStack() as stack:
        lock = stack.enter_context(open(f"{address}.lock", "a"))
        # The lock file has a line once the layer is known to rule out forks. Then nobody waits.
        if not lock.tell():
            fcntl.flock(lock, fcntl.LOCK_EX)
            if child := Child.from_server(address):
                return child
        child = child_with(lower)
        try:
            child.call(top.load)
            can_serve = child.call(partial(fork_server.become_server, address, top.idle_seconds))
        except BaseException:
            child.close()
            raise
        if not can_serve:
            print("Each task loads this by itself.", file=lock)
            return child
        child.detach()
    if child := Child.from_server(address):
        return child
    raise TransientError("A worker died as it started.")


def discard(layer: Layer) -> None:
    """Have a layer loaded anew for the next child. The old process ends when it has been idle."""
    with suppress(FileNotFoundError):
        os.unlink(_address_of(layer.name))


def _address_of(name: str) -> str:
    folder = os.path.dirname(server.address())
    if not os.path.isdir(folder):  # A sweep of old temporary files has taken it.
        server.forget(server.address())
    return os.path.join(os.path.dirname(server.address()), name[:24])


def _child_of_base_server() -> Child:
    for _ in range(2):
        address = server.address()
        if child := Child.from_server(address):
            return child
        server.forget(address)
    raise TransientError("The interpreter that runs the job's code did not start.")


def _receive_number(control: socket.socket) -> int | None:
    with suppress(ConnectionError):
        if data := control.recv(NUMBER.size, socket.MSG_WAITALL):
            return int(NUMBER.unpack(data)[0])
    return None


@contextmanager
def _standard_streams() -> Iterator[list[int]]:
    """Give this process's three streams, with /dev/null for any that is closed."""
    with open(os.devnull, "r+b") as nowhere:
        yield [each if _is_open(each) else nowhere.fileno() for each in range(3)]


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True
