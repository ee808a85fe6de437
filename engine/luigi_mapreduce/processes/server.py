"""Starting and stopping this process's server: a new interpreter from which tasks are forked.

    this process ── tracer ── server ── ...

The server has imported the library and none of the user's code, so it is always fit to fork, and
its hash seed is fixed. It lasts as long as this process, and forks of this process share it.
"""

import atexit
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import NoReturn

from luigi_mapreduce.processes import family, fork_server

HASH_SEED = {"PYTHONHASHSEED": "0"}
# Luigi imports these where they are installed, which doubles the time that it takes to load. They
# serve to check parameters and to call luigid, and no process below the server does either.
HIDDEN_FROM_LUIGI = ("jsonschema", "requests", "tornado")
# With an arena for each of Polars' threads, and one for large blocks, memory that one has freed is
# of no use to the next, and a task's peak is a third higher.
ALLOCATOR_SETTINGS = f"oversize_threshold:0,narenas:{max(1, (os.cpu_count() or 1) // 4)}"
ALLOCATOR_VARIABLE = "_RJEM_MALLOC_CONF"
# A socket's path may have 107 bytes.
LONGEST_TEMPORARY_FOLDER = 50
OWNER_POLL = 0.05  # seconds

# Until it has loaded, the server keeps away the Ctrl-C that would print a traceback.
START = """
import gc, signal, sys
gc.disable()  # Importing makes many objects and no garbage.
signal.signal(signal.SIGINT, lambda *_: None)
sys.path[:] = {path!r}
sys.modules.update(dict.fromkeys({hidden!r}))
import luigi
for name in {hidden!r}:
    del sys.modules[name]
from luigi_mapreduce.processes import server
server.main({listener}, {folder!r}, {owner})
"""

folder = ""
"""A private folder for the sockets of the server and its descendants, once there is one."""

_lock = threading.Lock()


def address() -> str:
    """Return the address of the server, which is started if there is none."""
    global folder
    with _lock:
        if not folder:
            folder = _start()
        return os.path.join(folder, "server")


def share(other_folder: str) -> None:
    """Use the server of the process that has started this one."""
    global folder
    folder = other_folder


def forget(dead_address: str) -> None:
    """Have the next call of `address` start another server, unless a thread has seen to that."""
    global folder
    with _lock:
        if os.path.dirname(dead_address) == folder:
            folder = ""


def _start() -> str:
    is_short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMPORARY_FOLDER
    new_folder = tempfile.mkdtemp(prefix="luigi-mapreduce-", dir=None if is_short else "/tmp")
    # Clients can connect at once, and are answered when the server has loaded.
    with fork_server.listen_at(os.path.join(new_folder, "server")) as listener:
        code = START.format(
            path=[str(each) or os.getcwd() for each in sys.path],
            hidden=HIDDEN_FROM_LUIGI,
            listener=listener.fileno(),
            folder=new_folder,
            owner=os.getpid(),
        )
        tracer = subprocess.Popen(
            [sys.executable, *["-O"] * sys.flags.optimize, "-P", "-c", code],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=dict(os.environ) | _allocator() | HASH_SEED,
        )
    atexit.register(_stop, tracer, new_folder, os.getpid())
    return new_folder


def _allocator() -> dict[str, str]:
    """Return our settings, followed by those of the user or of Polars' import, which prevail."""
    settings = (ALLOCATOR_SETTINGS, os.environ.get(ALLOCATOR_VARIABLE))
    return {ALLOCATOR_VARIABLE: ",".join(filter(None, settings))}


def _stop(tracer: "subprocess.Popen[bytes]", its_folder: str, owner: int) -> None:
    """Kill the tracer, and so all below it: each of those is traced, or is tied to its parent."""
    if os.getpid() == owner:
        tracer.kill()
        tracer.wait()
        shutil.rmtree(its_folder, ignore_errors=True)


def main(listener: int, own_folder: str, owner: int) -> NoReturn:
    """Run the tracer, and the server below it."""
    share(own_folder)  # A task may have tasks of its own, as it does with a local Dask cluster.
    import socket
    from importlib import import_module

    from luigi_mapreduce.processes import tracer

    import_module("luigi_mapreduce.dag.loading").prepare_server(own_folder)
    gc.freeze()
    gc.enable()
    fork_server.redirect_streams()

    def in_tracer() -> None:
        os.close(listener)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=_end_with, args=[owner, own_folder], daemon=True).start()

    tracer.fork_traced(in_tracer)
    family.adopt_orphans()
    fork_server.ForkServer(socket.socket(fileno=listener)).serve()


def _end_with(owner: int, own_folder: str) -> NoReturn:
    """In the tracer, end everything once the process that started it has gone."""
    while os.getppid() == owner:
        time.sleep(OWNER_POLL)
    shutil.rmtree(own_folder, ignore_errors=True)
    with suppress(Exception):
        family.kill_descendants(os.getpid())
    os._exit(1)


def _new_lock_in_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_new_lock_in_fork)
