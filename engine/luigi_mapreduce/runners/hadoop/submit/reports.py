"""What the tasks of a finished job reported, added up."""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import chain

import msgspec

from luigi_mapreduce import counters as names
from luigi_mapreduce.counters import Counters, Grouped, grouped, summed
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.runners.hadoop.submit.application import application_of
from luigi_mapreduce.runners.hadoop.submit.groups import Kept, KeptGroup
from luigi_mapreduce.runners.hadoop.wire import Group, MapReport, ReduceReport, Spec
from luigi_mapreduce.storage.record import RejectedRecord, StageCount


class InputResult(msgspec.Struct):
    """What the mappers of one input reported."""

    counters: Grouped
    # How the cluster's files were read, in runs of files that were read alike.
    readings: list[tuple[Reading, int]]


class ApplicationResult(msgspec.Struct):
    """What Merge needs to know of a finished job."""

    application: str
    partitions: int
    maps: StageCount
    inputs: dict[str, InputResult]
    output_version: str


class Reports:
    """The reports of a job's tasks. Those of kept groups are from the job that mapped them."""

    def __init__(self, spec: Spec) -> None:
        self.maps: dict[str, list[MapReport]] = defaultdict(list)
        self.reduces: list[ReduceReport] = []
        self.first_rejected: list[RejectedRecord] = []
        self._spec = spec
        self._groups = [group for group in spec.groups if group.files]

    def are_all_in(self) -> bool:
        """Return True if every reducer and every group was heard from."""
        return len(self.reduces) == self._spec.reducers and all(
            self.maps[group.name] for group in self._groups
        )

    @cached_property
    def counters(self) -> Counters:
        """Return the counters of all tasks."""
        counters = summed(report.counters for report in self._all)
        counters[names.MAP_TASKS] = self._maps.ran
        counters[names.REDUCE_TASKS] = self._spec.reducers
        return counters

    @cached_property
    def reads(self) -> dict[str, str]:
        """Return what the job's code read in any task."""
        return {key: value for report in self._all for key, value in report.reads.items()}

    def outcome(self, output_version: str) -> ApplicationResult:
        """Return what is stored of the reports, beside the counters and the reads."""
        return ApplicationResult(
            application_of(self.reduces[0].job),
            self._spec.reducers,
            self._maps,
            {name: self._of_input(name) for name in self._spec.read_options},
            output_version,
        )

    def kept(self) -> Kept:
        """Return the index of the map output that the reducers kept, if all did."""
        if not all(report.kept for report in self.reduces):
            return Kept(self._spec.keep_at)
        # `reads` has been rewritten for this machine. What was added then holds for every task.
        added = self.reads.keys() - {key for report in self._all for key in report.reads}

        def entry(group: Group) -> KeptGroup:
            keys = added.union(*(report.reads for report in self.maps[group.name]))
            reads = {key: self.reads[key] for key in keys & self.reads.keys()}
            return KeptGroup(group.name, group.files[0].path, len(group.files), reads, group.input)

        return Kept(
            self._spec.keep_at,
            [report.kept for report in self.reduces],
            list(map(entry, self._groups)),
        )

    def _of_input(self, name: str) -> InputResult:
        groups = (group for group in self._groups if group.input == name)
        reports = [report for group in groups for report in self.maps[group.name]]
        counters = summed(report.counters for report in reports)
        readings = [run for report in reports for run in report.readings]
        return InputResult(grouped(counters), readings)

    @property
    def _all(self) -> list[MapReport | ReduceReport]:
        return [*chain.from_iterable(self.maps.values()), *self.reduces]

    @property
    def _maps(self) -> StageCount:
        is_kept = Counter(group.is_kept for group in self._groups for _ in self.maps[group.name])
        return StageCount(ran=is_kept[False], reused=is_kept[True])
