"""The connection to a Dask cluster. This is the only module that the client imports Dask in."""

import logging
import pickle
import secrets
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import dask.config
import distributed

from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.redaction import redact
from luigi_mapreduce.runners.base import count_cores
from luigi_mapreduce.runners.dask import wire
from luigi_mapreduce.runners.dask.wire import Order, Ticket

Key = TypeVar("Key")

LOOPBACK = "127.0.0.1"
ENTRY = "luigi_mapreduce.dag.on_worker:run"
RESUME = "Finished work is kept: run the same command to go on."


@contextmanager
def connected(options: Mapping[str, Any], from_job: Callable[[], Any]) -> Iterator["Cluster"]:
    """Give the cluster that was named, or else the job's own, Dask's own or a local one."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        # The versions that matter are checked by us, and a large graph is as it must be.
        warnings.filterwarnings("ignore", category=distributed.versions.VersionMismatchWarning)
        warnings.filterwarnings("ignore", "Sending large graph")
        where = options["scheduler"] or from_job() or dask.config.get("scheduler-address", None)
        where = where or _local_cluster(options["cores"] or count_cores())
        if not isinstance(where, str):
            stack.callback(where.close)
        # Dask would log a traceback for a lost scheduler, of which we tell in plain words.
        for name in ("distributed.client", "distributed.batched"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            client = distributed.Client(where, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise RunError(
                redact(f"Cannot reach the Dask scheduler {where}: {str(error).rstrip('.')}. ")
                + "Check the address, as in tcp://HOST:8786, and that the scheduler is running."
            ) from None
        stack.callback(client.close)
        yield Cluster(client)


def _local_cluster(cores: int) -> Any:
    """Each task has a process of its own, so the worker needs only threads to wait in."""
    return distributed.LocalCluster(
        host=LOOPBACK,
        protocol="tcp://",
        dashboard_address=None,
        # Even with no dashboard it serves HTTP, by default on a port that may be taken.
        scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
        processes=False,
        n_workers=1,
        threads_per_worker=cores,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


class Cluster:
    """Hands tasks to Dask, which decides where and when each runs, and replaces those it loses."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.address = str(client.scheduler.address)
        self.versions: dict[str, str | None] = {}
        """What each worker must have installed."""

    def dashboard(self) -> str:
        """Return the dashboard's URL. Dask gives one even if the scheduler serves no dashboard."""

        def has_dashboard(dask_scheduler: Any) -> bool:
            return bool(dask_scheduler.http_application.applications)

        with suppress(Exception):  # A scheduler may refuse to run a client's function.
            if self._client.run_on_scheduler(has_dashboard):
                return str(self._client.dashboard_link)
        return ""

    def workers(self) -> list[str]:
        """Return the workers that are there now. Raises RunError if one has another Python."""
        with self._telling_of_loss():
            found = self._client.get_versions()["workers"]
        ours = self.versions[wire.PYTHON]
        for worker, versions in found.items():
            theirs = ".".join(versions["host"]["python"].split(".")[:2])
            if theirs != ours:
                raise RunError(wire.mismatch(worker, wire.PYTHON, theirs, ours))
        return list(found)

    def run(
        self, stage: str, ticket: Ticket, orders: Mapping[Key, Order], is_pinned: bool = False
    ) -> Generator[tuple[Key, Any], None, None]:
        """Yield each order's answer as it comes. Closing the iterator cancels the others.

        With `is_pinned`, each key is the worker that should take the order, if it still can.
        """
        token = secrets.token_hex(16)
        names = [(f"{stage}-{token}", number) for number in range(len(orders))]
        shared = {"entry": ENTRY, "versions": self.versions, "ticket": pickle.dumps(ticket)}
        call, client = _caller(), self._client
        payloads = list(map(pickle.dumps, orders.values()))
        with self._telling_of_loss():
            if is_pinned:
                futures = [
                    client.submit(
                        call, payload, key=name, workers=worker, allow_other_workers=True, **shared
                    )
                    for payload, name, worker in zip(payloads, names, orders, strict=True)
                ]
            else:
                futures = client.map(call, payloads, key=names, **shared)
            pending = dict(zip(futures, orders, strict=True))
            try:
                for future, answer in distributed.as_completed(
                    futures, loop=client.loop, with_results=True, raise_errors=False
                ):
                    key = pending.pop(future)
                    yield key, self._opened(future, answer, orders[key])
                    future.release()
            finally:
                if pending and client.status == "running":
                    client.cancel(list(pending))

    def _opened(self, future: Any, answer: Any, order: Order) -> Any:
        if isinstance(answer, bytes):
            return pickle.loads(answer)
        if isinstance(answer, str):
            raise RunError(answer)
        error = future.exception() if future.status == "error" else CancelledError()
        if isinstance(error, distributed.KilledWorker):
            raise RunError(
                f"Several Dask workers died while they ran {order.name}. If they ran out of "
                f"memory, lower --memory or their number of threads. {RESUME}"
            )
        if isinstance(error, CancelledError):
            raise error
        raise RunError(f"{order.name} failed in Dask:\n{explain(error)}")

    @contextmanager
    def _telling_of_loss(self) -> Iterator[None]:
        try:
            yield
        except (CancelledError, OSError, distributed.client.ClosedClientError):
            raise RunError(
                f"The Dask scheduler {self.address} has gone, or has cancelled the job. {RESUME}"
            ) from None


def _caller() -> Callable[..., bytes | str]:
    """Return the function of every task. A local one is pickled by value, so it needs no import."""

    def call(order: bytes, entry: str, versions: object, ticket: bytes) -> bytes | str:
        from pkgutil import resolve_name

        from distributed import get_worker

        try:
            run: Callable[..., bytes | str] = resolve_name(entry)
        except (ImportError, AttributeError) as error:
            return (
                f"The Dask worker {get_worker().address} cannot load luigi-mapreduce ({error}). "
                "Install this machine's version on every worker, and restart them."
            )
        return run(versions, ticket, order)

    return call
