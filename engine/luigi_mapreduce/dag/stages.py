"""The five stages as Luigi tasks. Each says what it needs and where its target is, and calls the engine."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import luigi

from luigi_mapreduce.dag import processes
from luigi_mapreduce.dag.worker import INPUT_CHANGED
from luigi_mapreduce.errors import InputChanged, explain
from luigi_mapreduce.jobs.command_line import JobFailed
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages import merge, reduce, shuffle, split
from luigi_mapreduce.stages.graph import Graph
from luigi_mapreduce.store.work import Store
from luigi_mapreduce.views.progress import Progress

Advance = Callable[[float], None]


@dataclass
class Session:
    """What a run's tasks share. Workers are forked, so they find it under the run's id as their parent does."""

    graph: Graph
    progress: Progress
    driver: int
    # For Polars, by the index of a task of the stage in hand.
    threads: Mapping[int, int | None] = field(default_factory=dict)

    active: ClassVar[dict[str, "Session"]] = {}


class WorkTarget(luigi.LocalTarget):
    """A file in `_work/`, which exists only if it is whole."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store.folder / name)
        self._store, self._name = store, name

    def exists(self) -> bool:
        return self._store.holds(self._name)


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

    @property
    def graph(self) -> Graph:
        return self.session.graph

    @property
    def name(self) -> str:
        raise NotImplementedError

    def work(self, advance: Advance) -> None:
        raise NotImplementedError

    def output(self) -> luigi.LocalTarget:
        return WorkTarget(self.graph.run.store, self.name)

    def each(self, stage: type["Stage"], count: int) -> list["Stage"]:
        return [stage(self.job, self.run_id, index) for index in range(count)]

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

    @property
    def name(self) -> str:
        return self.graph.split

    def complete(self) -> bool:
        return super().complete() and all(map(self.graph.run.store.holds, self.graph.copies))

    def work(self, advance: Advance) -> None:
        split.split(self.graph.run, self.name, advance)


class Map(Stage):
    stage = "map"

    @property
    def name(self) -> str:
        return self.graph.maps[self.index]

    def requires(self) -> list[Stage]:
        return self.each(Split, 1)

    def work(self, advance: Advance) -> None:
        mapping.map_split(self.graph.run, self.graph.plan, self.index, self.name, advance)


class Shuffle(Stage):
    stage = "shuffle"

    @property
    def name(self) -> str:
        return self.graph.shuffles[self.index]

    def requires(self) -> list[Stage]:
        return self.each(Map, len(self.graph.maps))

    def work(self, advance: Advance) -> None:
        shuffle.shuffle(self.graph.run, self.graph.maps, self.graph.partitions[self.index], self.name, advance)


class Reduce(Stage):
    stage = "reduce"

    @property
    def name(self) -> str:
        return self.graph.reduces[self.index]

    def requires(self) -> Stage:
        return Shuffle(self.job, self.run_id, self.index)

    def work(self, advance: Advance) -> None:
        reduce.reduce(self.graph.run, self.graph.shuffles[self.index], self.name, advance)


class Merge(Stage):
    stage = "merge"

    def requires(self) -> list[Stage]:
        return self.each(Reduce, len(self.graph.reduces))

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.graph.run.output.result)

    def complete(self) -> bool:
        """A run starts only when the result is stale, so only its own Merge counts."""
        return self.session.progress.stages[self.stage].is_finished

    def work(self, advance: Advance) -> None:
        self.graph.discard_unused()
        merge.merge(self.graph.run, self.graph.work(), advance)
