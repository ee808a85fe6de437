"""What a pipeline would do, found without running or writing anything."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import luigi
from luigi.parameter import ParameterVisibility
from luigi.task import flatten

from luigi_mapreduce.dag import invocation, previews, staleness
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.kind import is_job
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.jobs import follows_input, freshness, identity, resolve
from luigi_mapreduce.redaction import redact, redact_option
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.views.terminal import say

# What a line of the tree starts with, and what the lines below it then start with.
BRANCH, LAST_BRANCH = ("|- ", "|  "), ("`- ", "   ")


def show_plan(root: luigi.Task) -> bool:
    """Print the pipeline as a tree. Returns False if some task is known to be unable to run."""
    with invocation.running(Invocation.new()), invocation.judging() as here:
        here.notes.is_read_only = True
        forecast = Forecast(here)
        for line in forecast.tree(root):
            say(line)
    return not forecast.has_obstacle


def first_causes(waiting: list[Any], here: Invocation) -> list[str]:
    """Return why some incomplete tasks would run, as told by the furthest ones upstream."""
    lines = []
    seen = set()
    forecast = Forecast(here)
    stack = waiting[::-1]
    with invocation.judging():
        while stack:
            task = stack.pop()
            if task.task_id in seen:
                continue
            seen.add(task.task_id)
            if before := _incomplete(_upstream(task)):
                stack += before[::-1]
            else:
                headline, *details = forecast.of_incomplete(task)
                lines += [f"{_name(task)} {headline}", *(f"  {each}" for each in details)]
    return lines


class Forecast:
    """Judges the tasks of one pipeline as Luigi would."""

    def __init__(self, here: Invocation) -> None:
        self._here = here
        self.has_obstacle = False

    def tree(self, root: luigi.Task) -> Iterator[str]:
        """Yield the lines of each task, followed by those of the tasks that it requires."""
        seen = set()
        stack = [(root, "", "", True)]
        while stack:
            task, start, indent, is_needed = stack.pop()
            if (task.task_id, is_needed) in seen:
                yield f"{start}{_name(task)}: see above"
                continue
            seen.add((task.task_id, is_needed))
            try:
                upstream = _upstream(task)
                is_complete = task.complete()
                headline, *details = self._of(task, is_complete, is_needed)
            except RunError as error:
                upstream, is_complete = [], False
                headline, *details = self._failure(error)
            yield f"{start}{_name(task)} {headline}"
            margin = indent + (BRANCH[1] if upstream else LAST_BRANCH[1])
            yield from (margin + line for line in details)
            for position, each in enumerate(reversed(upstream)):
                own, below = BRANCH if position else LAST_BRANCH
                stack.append((each, indent + own, indent + below, is_needed and not is_complete))

    def of_incomplete(self, task: Any) -> list[str]:
        """Return the rest of a sentence that starts with the task's name, and then any details."""
        waiting = _incomplete(_upstream(task))
        if waiting:
            names = ", ".join(dict.fromkeys(each.task_family for each in waiting))
            return [f"would run after {names}", *self._own_changes(task)]
        if is_job(task):
            try:
                return self._of_job(task)
            except RunError as error:
                return self._failure(error)
        missing = [_place(each) for each in flatten(task.output()) if not each.exists()]
        if task.run in (None, NotImplemented):
            self.has_obstacle = True
            return ["is missing, and no task makes it", *missing]
        if missing:
            return ["would run, because:", *(f"{place} does not exist" for place in missing)]
        if isinstance(task, follows_input.FollowsInput):
            return ["would run, because its output is not known to be of today's input"]
        return ["would run, because it is not complete"]

    def _of(self, task: Any, is_complete: bool, is_needed: bool) -> list[str]:
        if is_complete and task.task_id in self._here.notes.expired:
            return ["is kept as it is, since its input has gone"]
        if is_complete:
            return ["is up to date"]
        if not is_needed:
            return ["is not up to date, and would not run, since the task above is complete"]
        return self.of_incomplete(task)

    def _of_job(self, job: Any) -> list[str]:
        spec = resolve.spec_of(job)
        freshness.refuse_rivals(job, self._here)
        attempt = Attempt.of(job, spec, self._here)
        if not attempt.reasons:
            return ["is up to date"]
        return [
            f"would write {staleness.result_location(spec)}, because:",
            *attempt.reasons,
            *previews.losses(attempt),
            previews.maps_outlook(attempt),
        ]

    def _own_changes(self, task: Any) -> list[str]:
        """Return what is known of a job before the tasks that it waits for have run."""
        with suppress(RunError):  # Its input may not be there yet.
            if is_job(task) and Output.of(resolve.sink_of(task)).manifest():
                attempt = Attempt.of(task, resolve.spec_of(task), self._here)
                return [*attempt.reasons, *previews.losses(attempt)]
        return []

    def _failure(self, error: RunError) -> list[str]:
        self.has_obstacle = True
        return ["would fail:", *explain(error).splitlines()]


def _upstream(task: Any) -> list[Any]:
    if is_job(task):
        return resolve.upstream_tasks(task)
    return [*task.deps(), *follows_input.last_yielded(task)]


def _incomplete(tasks: list[Any]) -> list[Any]:
    return [task for task in tasks if not task.complete()]


def _name(task: Any) -> str:
    """Return the task's class, with those of its parameters that tell it from others."""
    if is_job(task):
        shown = identity.dates(task) | identity.shown_parameters(task)
        with suppress(RunError):
            # DailyBatch gives an output folder even to a job that has a target of its own.
            if resolve.result_path(task) != resolve.default_result(task):
                shown.pop("output_path", None)
    else:
        shown = {
            name: redact_option(name, parameter.serialize(task.param_kwargs[name]))
            for name, parameter in task.get_params()
            if parameter.significant
            and parameter.visibility == ParameterVisibility.PUBLIC
            and not _is_default(task, name, parameter)
        }
    listed = ", ".join(f"{name}={text}" for name, text in shown.items())
    return f"{task.task_family}({listed})" if listed else str(task.task_family)


def _is_default(task: Any, name: str, parameter: Any) -> bool:
    family = task.get_task_family()
    if not parameter.has_task_value(family, name):
        return False
    return bool(parameter.task_value(family, name) == task.param_kwargs[name])


def _place(target: Any) -> str:
    return redact(str(getattr(target, "path", type(target).__name__)))
