"""A process that forks a child for each client, and the child's side of that.

A client connects to the server's socket, and passes a second socket and its standard streams. The
child takes calls from that second socket. On the first one the server sends the child's id, and
later its exit code. The child lives only as long as the client keeps the first one open.

A child may become a server itself, so that its own children inherit what it has loaded.
"""

import gc
import io
import os
import pickle
import selectors
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from luigi_mapreduce.processes import family, fork_safety

NUMBER = struct.Struct("q")
DETACH = b"d"
"""What a client sends to let the child live on without it."""
RETURNED, RAISED, RELAYED = "returned", "raised", "relayed"

_inherited_files: list[io.IOBase] = []


class Client:
    """A child's line to the process that it works for."""

    current: "Client | None" = None

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.own_descriptors = fork_safety.open_descriptors()
        self.after_answer: Callable[[], object] | None = None
        self.is_single_use = False
        self._process = os.getpid()
        self._sending = threading.Lock()

    def send(self, kind: str, value: object) -> None:
        """Send a message. One from a process that the job has forked would mix with ours."""
        if os.getpid() == self._process:
            with self._sending:
                self.connection.send((kind, value))

    def obey(self) -> NoReturn:
        """Answer calls until one fails or is the last, and exit."""
        Client.current = self
        family.adopt_orphans()
        try:
            while True:
                function, is_last = self.connection.recv()
                try:
                    kind, value = RETURNED, pickle.loads(function)()
                except Exception as error:
                    kind, value, is_last = RAISED, error, True
                flush_files()
                if is_last and family.has_children():
                    family.kill_descendants(os.getpid())
                self.send(kind, value)
                if is_last:
                    break
                if self.after_answer:
                    self.after_answer()
        finally:
            os._exit(0)


def relay(*message: object) -> None:
    """In a child, hand a message to the client while a call goes on."""
    assert Client.current
    with suppress(OSError):
        Client.current.send(RELAYED, message)


def become_server(address: str, idle_seconds: float) -> bool:
    """In a child, start to serve at an address once this call is answered, if forks are safe."""
    client = Client.current
    assert client
    if family.has_children() or not fork_safety.is_fork_safe(client.own_descriptors):
        client.is_single_use = True
        return False
    listener = listen_at(address)

    def serve() -> NoReturn:
        client.connection.close()
        redirect_streams()
        ForkServer(listener, idle_seconds).serve()

    client.after_answer = serve
    return True


def is_single_use() -> bool:
    """Return True in a child that has loaded something which rules out forks."""
    return Client.current is not None and Client.current.is_single_use


def listen_at(address: str) -> socket.socket:
    """Return a listening socket, in place of any that was at the address."""
    with suppress(FileNotFoundError):
        os.unlink(address)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    return listener


def redirect_streams(descriptors: list[int] | None = None) -> None:
    """Take these as standard input, output and error. With none, hold nobody's pipes open."""
    descriptors = descriptors or [os.open(os.devnull, os.O_RDWR) for _ in range(3)]
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    with suppress(AttributeError, ValueError):  # The job's module may have replaced it.
        sys.stdout.reconfigure(line_buffering=os.isatty(1))  # type: ignore[union-attr]


def flush_files() -> None:
    """Write out what open files hold, which a fork would repeat and `os._exit` would lose."""
    for file in (sys.stdout, sys.stderr, *_inherited_files, *_new_files()):
        with suppress(Exception):
            file.flush()


def _new_files() -> list[io.IOBase]:
    """Return the files among the objects that were made since the last server froze its own."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [each for each in gc.get_objects() if type(each) in kinds]


class ForkServer:
    """Forks this process for each client, and ends once it has been idle for a while."""

    def __init__(self, listener: socket.socket, idle_seconds: float | None = None) -> None:
        self._listener = listener
        self._idle_seconds = idle_seconds
        self._selector = selectors.PollSelector()
        self._signals, self._signals_writer = socket.socketpair()
        # Each child's client, until that has gone or has let the child live on.
        self._clients: dict[int, socket.socket | None] = {}

    def serve(self) -> NoReturn:
        """Serve until the idle time is up."""
        _inherited_files.extend(_new_files())
        gc.freeze()  # A collection in a child would touch, and so copy, every page.
        self._signals_writer.setblocking(False)
        signal.set_wakeup_fd(self._signals_writer.fileno(), warn_on_full_buffer=False)
        # Ctrl-C reaches the whole group, and the children need the server while they clean up.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self._selector.register(self._listener, selectors.EVENT_READ, self._fork)
        self._selector.register(self._signals, selectors.EVENT_READ, self._reap)
        try:
            while ready := self._selector.select(None if self._clients else self._idle_seconds):
                key, _ = ready[0]
                key.data()
        finally:
            os._exit(0)

    def _fork(self) -> None:
        client, _ = self._listener.accept()
        try:
            _, descriptors, _, _ = socket.recv_fds(client, 1, 4)
        except OSError:
            descriptors = []
        if not descriptors:
            client.close()
            return
        parent = os.getpid()
        if not (child := os.fork()):
            family.tie_to_parent(parent)
            self._become_child(client, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self._clients[child] = client
        self._selector.register(client, selectors.EVENT_READ, lambda: self._hear_client(child))
        with suppress(OSError):
            client.send(NUMBER.pack(child))

    def _become_child(self, client: socket.socket, descriptors: list[int]) -> NoReturn:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        own: list[Any] = [self._listener, self._signals, self._signals_writer, client]
        for each in filter(None, [*own, *self._clients.values()]):
            each.close()
        calls, *streams = descriptors
        os.set_inheritable(calls, False)
        redirect_streams(streams)
        Client(Connection(calls)).obey()

    def _hear_client(self, child: int) -> None:
        """Kill a child whose client has gone."""
        client = self._clients[child]
        assert client
        is_detached = False
        with suppress(OSError):
            is_detached = client.recv(1) == DETACH
        if not is_detached:
            os.kill(child, signal.SIGKILL)
        self._forget_client(child)

    def _reap(self) -> None:
        """Tell each client how its child ended. One that was killed may have left orphans."""
        self._signals.recv(4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                child, status = ended
                if client := self._clients.get(child):
                    with suppress(OSError):
                        client.send(NUMBER.pack(os.waitstatus_to_exitcode(status)))
                    self._forget_client(child)
                self._clients.pop(child, None)
        if family.has_children(other_than=self._clients):
            family.kill_descendants(os.getpid(), spared=self._clients)

    def _forget_client(self, child: int) -> None:
        if client := self._clients[child]:
            self._selector.unregister(client)
            client.close()
            self._clients[child] = None
