"""Every use of Luigi's internals, each with the reason why nothing public serves.

Importing this module changes the methods below for every worker of the process. pyproject.toml
bounds Luigi's version, and tests/test_luigi_compat.py has a test for each use.
"""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial, wraps
from traceback import walk_stack
from typing import Any

import luigi.worker
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.retcodes import retcode
from luigi.rpc import RemoteScheduler
from luigi.task_register import Register
from luigi.task_status import DONE, FAILED, PENDING, UNKNOWN
from luigi.worker import KeepAliveThread, TaskProcess, TaskStatusReporter, Worker

from luigi_mapreduce.dag import invocation
from luigi_mapreduce.dag.invocation import Invocation, NewInEachInvocation
from luigi_mapreduce.dag.kind import is_job
from luigi_mapreduce.dag.result_queue import ResultQueue
from luigi_mapreduce.processes import server
from luigi_mapreduce.startup import is_luigi_command
from luigi_mapreduce.views.terminal import say

INVOCATION = "_mapreduce_invocation"
SERVER = "_mapreduce_server"
UNFINISHED = "_mapreduce_unfinished"
POLL_FOR_ASSISTANTS = 0.05  # seconds
LAST_PING = 0.5  # seconds

REPORTERS = tuple(TaskProcess.forward_reporter_attributes.values())
"""What Luigi sets on a task while it runs, such as `set_status_message`."""
IDENTITY_ATTRIBUTES = ("param_kwargs", "_task_id", "_Task__hash")
"""What `Task.__init__` sets. A job that is rebuilt in another process needs these."""


def typed_arguments() -> dict[str, Any]:
    """Return what the command line gives, by argparse's names. Luigi keeps only parsed values."""
    parser = CmdlineParser.get_instance()
    return vars(parser.known_args) if parser else {}


def is_parsing_tasks() -> bool:
    """Return True while the command line is read for the second time, with its `--module` loaded.

    Luigi has no event between that import and the making of the root task.
    """
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code is _build_parser.__code__:
            return frame.f_locals["root_task"] is not None
    return False


def task_families() -> list[str]:
    """Return the name of every task class. Only Luigi's metaclass has the list."""
    return list(Register.task_names())


def parameters_of(family: str) -> dict[str, Any]:
    """Return the parameters of the task class that has this name."""
    return dict(Register.get_task_cls(family).get_params())


def is_task_process() -> bool:
    """Return True if Luigi started this process for one task, as with several workers."""
    return isinstance(multiprocessing.current_process(), TaskProcess)


def has_several_workers() -> bool:
    """Return True if Luigi may run other tasks beside this one."""
    here = invocation.current()
    worker = here and here.notes.worker
    return is_task_process() or bool(worker and worker.worker_processes > 1)


def default_exit_code(name: str) -> None:
    """Make one of the `[retcode]` outcomes exit with 1, unless the user has set it.

    Luigi has read the settings before any task exists, and caches the object that holds them.
    """
    if not (typed_arguments().get(f"retcode_{name}") or get_config().has_option("retcode", name)):
        setattr(retcode(), name, 1)


def luigid_reporter(here: Invocation, task_id: str) -> Any:
    """Return what sets a pending task's status in luigid, or None with a local scheduler.

    Luigi gives a task its reporters only while it runs, and a job waits while its stages do.
    """
    worker = here.notes.worker
    if worker is None or not isinstance(worker._scheduler, RemoteScheduler):
        return None
    return TaskStatusReporter(worker._scheduler, task_id, worker._id, None)


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method by the decorated function, which gets the bound original first."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            return replacement(partial(original, self), self, *arguments, **options)

        setattr(owner, name, method)

    return install


def _invocation_of(worker: Any) -> Invocation:
    if INVOCATION not in vars(worker):
        here = vars(worker)[INVOCATION] = Invocation.new()
        here.notes.worker = worker
        if hasattr(worker, "_keep_alive_thread"):
            vars(worker._keep_alive_thread)[INVOCATION] = here
    found: Invocation = vars(worker)[INVOCATION]
    return found


# The command line.

_build_parser = CmdlineParser._build_parser
_parsers: dict[object, Any] = {}


def _build_parser_once(root_task: str | None = None, help_all: bool = False) -> Any:
    """Luigi builds the flags of every task nine times a command, which takes 0.15 s."""
    key = root_task, help_all, tuple(Register._reg)
    if key not in _parsers:
        _parsers[key] = _build_parser(root_task, help_all)
    return _parsers[key]


if is_luigi_command():  # A script could change a class between two calls of `luigi.run`.
    CmdlineParser._build_parser = staticmethod(_build_parser_once)  # type: ignore[method-assign]


# Which build is asking. Luigi does not tell a task, and has no event for a build's start or end.


@_around(Worker, "add")
def _add(original: Any, worker: Worker, *arguments: Any, **options: Any) -> Any:
    with invocation.running(_invocation_of(worker)), invocation.judging():
        return original(*arguments, **options)


@_around(Worker, "run")
def _run(original: Any, worker: Worker) -> Any:
    with invocation.running(_invocation_of(worker)):
        original()
        _credit_assistants(worker)
        return worker.run_succeeded


@_around(TaskProcess, "run")
def _run_task(original: Any, process: TaskProcess) -> Any:
    """A process that is spawned, and not forked, learns its invocation and its server here."""
    if folder := vars(process).get(SERVER):
        server.share(folder)
    with invocation.running(vars(process).get(INVOCATION) or invocation.current()):
        return original()


@_around(KeepAliveThread, "stop")
def _end_of_build(original: Any, thread: KeepAliveThread) -> None:
    """The worker stops this thread when its build ends, however that happens."""
    original()
    if here := vars(thread).get(INVOCATION):
        here.notes.has_ended = True
        here.notes.worker = None


def _join_running_build() -> None:
    """A task may import this package in the middle of a build, too late for the methods above."""
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_globals is vars(luigi.worker) and isinstance(frame.f_locals.get("self"), Worker):
            invocation.join(_invocation_of(frame.f_locals["self"]))
            return


# Processes that die.


@_around(Worker, "_create_task_process")
def _create_task_process(original: Any, worker: Worker, task: luigi.Task) -> Any:
    """Luigi's own queue of results hangs the worker if a process is killed as it reports."""
    if not worker._running_tasks and not isinstance(worker._task_result_queue, ResultQueue):
        worker._task_result_queue.close()
        worker._task_result_queue = ResultQueue()  # type: ignore[assignment]
    process = original(task)
    if _needs_no_process(worker, task) and process.timeout_time is None:
        process.use_multiprocessing = False
    vars(process)[INVOCATION] = _invocation_of(worker)
    vars(process)[SERVER] = server.folder
    return process


def _needs_no_process(worker: Worker, task: luigi.Task) -> bool:
    """Return True if a task only waits for a child, and the worker could start no other meanwhile.

    Luigi forks for every task once it has several workers, which is a third of a small job's time.
    Under luigid, another worker could make a task ready at any moment.
    """
    if isinstance(worker._scheduler, RemoteScheduler) or worker._config.force_multiprocessing:
        return False
    if worker._running_tasks or not getattr(task, "_works_in_child", False):
        return False
    unfinished: dict[str, set[str]] = vars(worker).get(UNFINISHED, {})
    others = (needs for task_id, needs in unfinished.items() if task_id != task.task_id)
    return not any(unfinished.keys().isdisjoint(needs) for needs in others)


def _note_state(worker: Worker, state: dict[str, Any]) -> None:
    """Keep what each unfinished task needs. Luigi tells only the scheduler."""
    unfinished = vars(worker).setdefault(UNFINISHED, {})
    if state["status"] == DONE:
        unfinished.pop(state["task_id"], None)
    else:
        needs = unfinished.setdefault(state["task_id"], set())
        needs.update(state.get("deps") or (), state.get("new_deps") or ())


@_around(KeepAliveThread, "join")
def _join(original: Any, thread: KeepAliveThread, timeout: float | None = None) -> None:
    """A ping to a luigid that has gone is retried for a minute, which would hold up SIGTERM."""
    is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
    original(LAST_PING if is_interrupted else timeout)


def _release_fork_lock() -> None:
    """Luigi forks with this lock held, so a task's own `luigi.build` would hang."""
    if luigi.worker.fork_lock.locked():
        luigi.worker.fork_lock.release()


# Assistants, and exit codes.


@_around(Worker, "_add_task")
def _add_task(original: Any, worker: Worker, /, **state: Any) -> None:
    task = worker._scheduled_tasks.get(state["task_id"])
    if is_job(task) and state["status"] in (FAILED, UNKNOWN):
        # Under an ordinary root task, Luigi would exit with 0.
        default_exit_code("task_failed" if state["status"] == FAILED else "scheduling_error")
    _note_state(worker, state)
    original(**state)


@_around(Worker, "_keep_alive")
def _keep_alive(original: Any, worker: Worker, response: Any) -> bool:
    """A worker quits when its last tasks are running on an assistant, unless it is kept alive."""
    return bool(original(response)) or _waits_for_assistants(worker)


@_around(Worker, "_sleeper")
def _sleeper(original: Any, worker: Worker) -> Iterator[None]:
    """Luigi's own pause is of up to six seconds, which each stage would lose."""
    usual = original()
    while True:
        if _waits_for_assistants(worker):
            time.sleep(POLL_FOR_ASSISTANTS)
        else:
            next(usual)
        yield


def _waits_for_assistants(worker: Worker) -> bool:
    """Return True while one of the worker's jobs is at work, wherever that is."""
    if not isinstance(worker._scheduler, RemoteScheduler) or worker._stop_requesting_work:
        return False
    responses = worker._get_work_response_history[-1:]
    elsewhere = {task["task_id"] for response in responses for task in response["running_tasks"]}
    return any(
        task.task_id in elsewhere or (is_job(task) and task._is_under_way())
        for task in _own_pending_tasks(worker)
    )


def _own_pending_tasks(worker: Worker) -> list[Any]:
    """Return the jobs, batches and stages that this worker has scheduled, and has not seen end."""
    last_status = {task: status for task, status, _ in worker._add_task_history}
    return [
        task
        for task, status in last_status.items()
        if status == PENDING
        and (isinstance(task, NewInEachInvocation) or task.task_namespace == "mapreduce")
    ]


def _credit_assistants(worker: Worker) -> None:
    """Luigi's summary and exit code take a task that an assistant ran for one that never did."""
    if not isinstance(worker._scheduler, RemoteScheduler) or worker._assistant:
        return
    scheduler: Any = worker._scheduler
    for task in _own_pending_tasks(worker):
        status = scheduler.dep_graph(task.task_id).get(task.task_id, {}).get("status")
        if status in (DONE, FAILED):
            worker._add_task_history.append((task, status, None))
        if is_job(task) and status == DONE:
            say(f"{task.task_family} was finished by an assistant.")
        elif is_job(task) and status == FAILED:
            worker.run_succeeded = False
            default_exit_code("task_failed")
            reason = json.loads(scheduler.fetch_error(task.task_id)["error"] or '""')
            say(f"{task.task_family} failed on an assistant: {reason}", error=True)
    # A task that was ever seen on another worker would exit as `already_running`.
    done = {task.task_id for task, status, _ in worker._add_task_history if status == DONE}
    for response in worker._get_work_response_history:
        running = response["running_tasks"]
        response["running_tasks"] = [task for task in running if task["task_id"] not in done]


os.register_at_fork(after_in_child=_release_fork_lock)
_join_running_build()
