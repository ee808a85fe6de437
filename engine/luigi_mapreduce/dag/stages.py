"""The five stages as Luigi tasks. Each says what it needs and where its target is, and calls the engine."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import luigi

from luigi_mapreduce.dag import processes
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.dag.worker import INPUT_CHANGED
from luigi_mapreduce.errors import InputChanged, explain
from luigi_mapreduce.jobs.command_line import JobFailed
from luigi_mapreduce.stages.pipeline import Step
from luigi_mapreduce.views.progress import Progress

Advance = Callable[[float], None]


@dataclass
class Session:
    """What a run's tasks share. Workers are forked, so they find it under the run's id as their parent does."""

    run: Run
    progress: Progress
    driver: int
    # For Polars, by the index of a task of the stage in hand.
    threads: Mapping[int, int | None] = field(default_factory=dict)

    steps: dict[tuple[str, int], Step] = field(default_factory=dict)
    tasks: list[luigi.Task] = field(default_factory=list)

    active: ClassVar[dict[str, "Session"]] = {}


class Stage(luigi.Task):
    task_namespace = "mapreduce"
    # Only a run makes these. Luigi would give each a set of flags, which every command pays to build.
    _visible_in_registry = False
    stage: ClassVar[str]

    job = luigi.Parameter()
    run_id = luigi.Parameter()
    index = luigi.IntParameter(default=0)

    @property
    def session(self) -> Session:
        return Session.active[self.run_id]

    def work(self, advance: Advance) -> None:
        self.session.run.pipeline.execute(self.session.steps[self.stage, self.index], advance)

    def complete(self) -> bool:
        return self.session.run.pipeline.is_done(self.session.steps[self.stage, self.index])

    def run(self) -> None:
        is_worker = os.getpid() != self.session.driver
        if is_worker:
            processes.die_on_signals()
            processes.die_with_parent(self.session.driver)
        if self.stage != "split":
            processes.prepare_polars(self.session.threads.get(self.index))
        progress = self.session.progress.stages[self.stage]
        try:
            self.work(progress.advancer(self.index))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A Polars panic, or sys.exit() in a job, is no Exception.
            raise JobFailed(INPUT_CHANGED * isinstance(error, InputChanged) + explain(error)) from None
        progress.finish(self.index)

    def on_failure(self, exception: BaseException) -> Any:
        return str(exception)


class Split(Stage):
    stage = "split"


class Map(Stage):
    stage = "map"


class Shuffle(Stage):
    stage = "shuffle"


class Reduce(Stage):
    stage = "reduce"


class HadoopJobTask(Stage):
    stage = "hadoop"


class Merge(Stage):
    stage = "merge"

    def requires(self) -> list[Stage]:
        return self.session.tasks  # type: ignore[return-value]

    def complete(self) -> bool:
        return self.session.progress.stages[self.stage].is_finished

    def work(self, advance: Advance) -> None:
        self.session.run.publish(advance)
