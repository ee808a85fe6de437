"""A task on a Dask worker: set the job up there, and run its code in a child of the server.

The worker's own process never loads the job. So the hash seed is fixed and every read is seen, as
in a local run, and a task that is cancelled can be killed.
"""

import os
import pickle
import re
import shutil
import signal
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from luigi_mapreduce import redaction
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.dag import loading, surroundings
from luigi_mapreduce.dag.attempt import output_options
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.job_process import JOB_IDLE_SECONDS, Call
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.dag.on_node import OnNode
from luigi_mapreduce.dag.surroundings import Surroundings
from luigi_mapreduce.errors import InputChanged, RunError, explain, is_transient
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.processes import fork_server, server
from luigi_mapreduce.processes.child import Layer
from luigi_mapreduce.runners.bundle import CODE
from luigi_mapreduce.runners.dask import wire
from luigi_mapreduce.runners.dask.tasks import Workplace
from luigi_mapreduce.runners.dask.wire import Failure, Order, Shipment, Ticket
from luigi_mapreduce.storage import remote, web

KEPT_SECONDS = 120
"""How long a job's files stay on a worker that has none of its tasks."""
CANCEL_POLL = 0.2  # seconds
# These variables describe a machine or give it access. They are neither shipped nor compared.
OWN = re.compile(
    r"HOME|PATH|USER|LOGNAME|HOSTNAME|SHELL|TMPDIR|TEMP|TMP|JAVA_HOME|VIRTUAL_ENV"
    r"|(AWS|CONDA|CUDA|DASK|LD|MALLOC|XDG)_.*|PYTHON.*|.*_NUM_THREADS|(?i:(https?|no)_proxy)"
)

_lock = threading.Lock()
_sites: dict[str, "Site"] = {}
_users = Counter[str]()
_timers: dict[str, threading.Timer] = {}


def run(versions: dict[str, str | None], ticket: bytes, order: bytes) -> bytes | str:
    """Return a task's pickled answer, or else say why this worker cannot be used."""
    from distributed import get_worker

    worker = get_worker()
    key = worker.get_current_task()
    for name, found in _versions(tuple(versions)).items():
        if found != versions[name]:
            return wire.mismatch(worker.address, name, found, versions[name])
    server.address()  # It loads while the job's files are fetched.

    def is_cancelled() -> bool:
        return getattr(worker.state.tasks.get(key), "state", "") == "cancelled"

    answer: object
    try:
        with _site(pickle.loads(ticket), worker.address, worker.local_directory) as site:
            answer = site.carry_out(pickle.loads(order), is_cancelled)
    except _Cancelled:
        answer = Failure("The task was cancelled.", {})
    except (RunError, OSError) as error:
        answer = Failure(explain(error), {}, isinstance(error, InputChanged))
    return pickle.dumps(answer)


@cache
def _versions(names: tuple[str, ...]) -> dict[str, str | None]:
    return wire.installed_versions(names)


class Site:
    """A job's folder on a worker. Its code runs in `task/`, and the engine's files lie beside."""

    def __init__(self, ticket: Ticket, worker: str, parent: str) -> None:
        self.ticket = ticket
        self.folder = Path(tempfile.mkdtemp(prefix="luigi-mapreduce-", dir=parent)).resolve()
        self.home = self.folder / "task"
        (self.folder / "work").mkdir()
        try:
            shipment = self._fetch(worker)
            node: OnNode = pickle.loads(shipment.job)
            self.side_files = {
                path: str(self.home / CODE / place) for path, place in shipment.side_files.items()
            }
            self.links = node.make_links(self.side_files, self.home)
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        self._call = self._call_for(node, shipment)
        self._modules = {
            str(self.home / CODE / place): path for place, path in node.origins.items() if path
        }

    @property
    def store(self) -> Store:
        """Return a new view of the work files."""
        store = Store(self.folder / "work", self.ticket.id, location=self.ticket.work_dir)
        store.keeps_first = True
        return store

    def shipment(self) -> Shipment:
        """Return the job as the client has sent it."""
        shipment: Shipment = self.ticket.shipment.open(self.store, self.folder)
        return shipment

    def carry_out(self, order: Order, is_cancelled: Callable[[], bool]) -> object:
        """Return the order's answer. A failure names the job's files as the client has them."""
        if not order.needs_job:
            return order.work(self.store)
        job = Layer(digest(str(self.folder)), partial(_load, self), JOB_IDLE_SECONDS)
        with _Watch(is_cancelled) as watch:
            call = replace(self._call, name=order.name, reporter=watch)
            answer = call.with_retries(partial(_work, self, order.work), job)
        if isinstance(answer, Failure):
            message = answer.message
            for here in sorted(self._modules, key=len, reverse=True):
                message = message.replace(here, self._modules[here])
            return answer._replace(message=message)
        return answer

    def _fetch(self, worker: str) -> Shipment:
        """Fetch the job's files. It is the first use of the work directory, and so tests that."""
        store = self.store
        try:
            shipment = self.shipment()
        except (RunError, OSError) as error:
            is_missing = isinstance(error, InputChanged)
            raise RunError(
                _not_shared(worker, store, "" if is_missing else explain(error))
            ) from None
        redaction.remember(shipment.secrets)
        segments = store.entry(shipment.files).segments
        pieces = store.read(shipment.files, range(len(shipment.modes)))
        counts = Counter(segment.bucket for segment in segments)
        (self.home / CODE).mkdir(parents=True)
        for number, (place, mode) in enumerate(shipment.modes.items()):
            path = self.home / CODE / place
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(islice(pieces, counts[number]))
            path.chmod(mode)
        return shipment

    def _call_for(self, node: OnNode, shipment: Shipment) -> Call:
        """Return how to get a child that has the job's modules, and the client's variables."""
        here = Surroundings.of_this_process(node.invocation or Invocation.new())
        own = {name: value for name, value in here.variables.items() if name != "TZ"}
        sent = {name: each for name, each in node.variables.items() if not OWN.fullmatch(name)}
        here = replace(
            here,
            is_assisting=False,
            folder=str(self.home),
            variables=own | sent,
            path=[str(self.home / CODE), *here.path],
            settings=node.settings,
        )
        # The folder stands for the modules' files, so that no other job gets this import of them.
        imports = replace(node.imports, files=(str(self.folder),))
        drivers = remote.drivers(shipment.spec.paths())
        return Call("", here, imports, node.prepared.script, drivers=drivers)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _not_shared(worker: str, store: Store, cause: str) -> str:
    place = remote.masked(store.location)
    if cause:
        return f"The Dask worker {worker} cannot use the work directory. {cause}"
    if remote.is_url(place):
        advice = "Give the workers the same endpoint and credentials as this machine has."
    else:
        advice = "Give --work-dir a URL, or a folder that every worker sees at the same path."
    return f"The Dask worker {worker} does not see the files in {place}. {advice}"


@contextmanager
def _site(ticket: Ticket, worker: str, parent: str) -> Iterator[Site]:
    """Give the job's site. It is made for the first task, and removed a while after the last."""
    with _lock:
        if ticket.id not in _sites:
            _sites[ticket.id] = Site(ticket, worker, parent)
        if timer := _timers.pop(ticket.id, None):
            timer.cancel()
        _users[ticket.id] += 1
    try:
        yield _sites[ticket.id]
    finally:
        with _lock:
            _users[ticket.id] -= 1
            if not _users[ticket.id]:
                timer = _timers[ticket.id] = threading.Timer(KEPT_SECONDS, _remove, [ticket.id])
                timer.daemon = True
                timer.start()


def _remove(ticket_id: str) -> None:
    with _lock:
        if _timers.get(ticket_id) is threading.current_thread():
            del _timers[ticket_id], _users[ticket_id]
            shutil.rmtree(_sites.pop(ticket_id).folder, ignore_errors=True)


class _Cancelled(KeyboardInterrupt):
    """Nobody waits for the task any more."""


class _Watch:
    """Kills a task's child once Dask has cancelled the task, since Dask cannot stop a thread."""

    def __init__(self, is_cancelled: Callable[[], bool]) -> None:
        self._is_cancelled = is_cancelled
        self._child = 0
        self._has_ended = threading.Event()

    def __enter__(self) -> "_Watch":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()

    def set_child(self, child: int) -> None:
        """Hear from a child that has begun. One that replaces a killed child goes no further."""
        if self._is_cancelled():
            raise _Cancelled
        self._child = child

    def _watch(self) -> None:
        while not self._has_ended.wait(CANCEL_POLL):
            if self._child and self._is_cancelled():
                child, self._child = self._child, 0
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)


def _load(site: Site) -> None:
    """In a child that has the job's modules, set the job up for the tasks that follow."""
    shipment = site.shipment()
    redaction.remember(shipment.secrets)
    node: OnNode = pickle.loads(shipment.job)
    loading.loaded.job = node.load(site.side_files)
    loading.loaded.attempt = (node, shipment.spec, shipment.fingerprints)


def _work(site: Site, work: Callable[[Workplace], object]) -> object:
    """In a task's own process, return its answer, or its failure with what it had read."""
    fork_server.relay("set_child", os.getpid())
    surroundings.set_threads(1)
    job, store = loading.loaded.job, site.store
    node, spec, fingerprints = loading.loaded.attempt
    web.keep_downloads_in(store.folder)
    ignored = (str(store.folder), store.location)
    found: Reads = {}

    @contextmanager
    def recording(task: str) -> Iterator[Reads]:
        seen: Reads = {}
        try:
            with node.recording(job, task, ignored, site.links) as seen:
                yield found
        finally:
            # A stamp means nothing on another machine.
            pairs = ((key, value.partition(" ")[0]) for key, value in seen.items())
            found.update(pair for pair in pairs if not _is_own_variable(pair[0]))

    try:
        with reads.remembering_packages(loading.loaded.sources, loading.loaded.reads):
            budget = Budget(spec.memory, str(store.folder))
            place = Workplace(
                spec=spec,
                fingerprints=fingerprints,
                kernel=kind_of(job).kernel_for(spec.inputs, spec.feeds_join, budget),
                output_options=output_options(job, spec),
                store=store,
                cache=site.folder,
                recording=recording,
            )
            return work(place)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A Polars panic, or sys.exit() in a job, is no Exception.
        if is_transient(error):
            raise
        return Failure(explain(error), found, isinstance(error, InputChanged))


def _is_own_variable(key: str) -> bool:
    return reads.kind_of(key) == "variable" and bool(OWN.fullmatch(reads.name_of(key)))
