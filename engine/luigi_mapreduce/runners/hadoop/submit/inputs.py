"""One input of a job on Hadoop, and its groups: the splits of local files, then the cluster's."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path

from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import RunContext
from luigi_mapreduce.runners.hadoop.client.listing import ClusterFile
from luigi_mapreduce.runners.hadoop.node.in_place import write_staged
from luigi_mapreduce.runners.hadoop.submit.groups import KeptGroup, group_files
from luigi_mapreduce.runners.hadoop.wire import File, Group
from luigi_mapreduce.runners.split_input import SplitInput
from luigi_mapreduce.version import __version__

CLUSTER_SPLIT = 128 * MB


class JobInput:
    """The files of one input: those that `local` splits here, and `files` on the cluster."""

    def __init__(
        self, job: JobSpec, context: RunContext, local: SplitInput, properties: Mapping[str, str]
    ) -> None:
        self.name = local.name
        self.local = local
        self.kernel = local.kernel
        self.files = [ClusterFile.of(*each) for each in context.cluster_inputs[self.name].items()]
        self.size = local.size + sum(file.size for file in self.files)
        self.read_options = job.inputs[self.name].read_options
        self._split_size = job.split_size or CLUSTER_SPLIT
        fingerprints = context.fingerprints
        code = fingerprints.named_maps.get(self.name, fingerprints.map)
        how = (self.read_options, self.kernel.needs_columns, job.memory, self._split_size)
        self.fingerprint = digest(self.name, code, how, properties)
        """A hash of all that bears on a group's map output, but for its files."""

    @cached_property
    def splits(self) -> dict[str, int]:
        """Return the number of each local split, by the name of its group."""
        if not self.local.splits.files and any(file.size for file in self.files):
            return {}
        copies: Counter[str] = Counter()
        splits = {}
        for split, target in enumerate(self.local.map_targets):
            copies[target] += 1
            splits[digest(self.fingerprint, target, copies[target])] = split
        return splits

    def groups(self, kept: Iterable[KeptGroup]) -> list[Group]:
        """Return the groups in input order."""
        groups = []
        for name, split in self.splits.items():
            staged = File(self._staged_name(split), 0)
            size, target = self.local.splits.size(split), self.local.map_targets[split]
            groups.append(Group(name, "staged", [staged], size, self.name, target))

        files = [file for file in self.files if file.size]
        if self.kernel.needs_columns and not files:
            files = self.files[:1]  # The format may know the columns of a file with no bytes.
        can_cut = not self.kernel.form.is_whole_file
        own = [group for group in kept if group.input == self.name]
        for group in group_files(files, self.fingerprint, self._split_size, can_cut, own):
            group.input = self.name
            groups.append(group)
        return groups

    def write_split(self, group: str, path: Path) -> None:
        """Write the file from which a mapper reads the local split that has this group's name."""
        blocks = self.local.reader.blocks(self.splits[group])
        write_staged(blocks, self.kernel.form.is_whole_file, path)

    def files_as_read(
        self, runs: Iterable[tuple[Reading, int]]
    ) -> list[tuple[str, int, Reading | None]]:
        """Return each file's path, size and reading, given the `runs` that mappers reported."""
        readings = chain.from_iterable(repeat(*run) for run in runs)
        return [
            *((file.path, file.stamp.size, file.reading) for file in self.local.splits.files),
            *(
                (file.path, file.size, next(readings, None) if file.size else None)
                for file in self.files
            ),
        ]

    def _staged_name(self, split: int) -> str:
        """Name a split by its content and its reading, so that an edited job uploads nothing."""
        kernel = self.kernel
        read_as = (kernel.form.read_options(self.read_options), kernel.budget.block)
        return f"input-{digest(__version__, read_as, self.local.reader.identity(split))}"
