"""Before a commit changes anything: whose files are there, and what stands in its way."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.plan import OVERWRITE
from luigi_mapreduce.storage.layout import DESCRIPTIONS, MANIFEST, SUCCESS
from luigi_mapreduce.storage.manifest import Manifest, WrittenFile
from luigi_mapreduce.storage.output import Output, in_the_way
from luigi_mapreduce.storage.stamps import Stamp


@dataclass
class Survey:
    """What a commit would replace."""

    earlier: Manifest | None
    """This task's own last manifest."""
    ours: dict[Path, str]
    """The hash of each file that may be replaced or removed."""
    edited: list[Path]
    """Those of `ours` that the user may have edited, and that need a copy first."""
    leftovers: list[Path]
    """The manifests of other folders whose files are among `ours`, and their markers."""
    present: dict[Path, Stamp]


def survey(output: Output, job: str, paths: Collection[Path], takes_over: bool = False) -> Survey:
    """Look at what is there, or raise RunError if `job` could not publish these files safely.

    With `takes_over`, a job may replace what another has appended for the same date.
    """
    earlier = output.manifest()
    replaced = output.replaced()
    if output.appends:
        _check_append(output, earlier, job, takes_over)
    else:
        _check_dates(output, replaced, job)

    written = {output.path(n): each for old in replaced for n, each in old.files.items()}
    pending = {output.path(n): each for old in replaced for n, each in old.pending.items()}
    claimed = written.keys() | pending.keys()
    markers = [output.folder / SUCCESS, *output.table_markers]
    above = _folders_above(output, paths)
    present = output.files().stamps({*claimed, *paths, *markers, *above})

    found = Survey(earlier, {}, [], _leftovers(output, replaced), present)
    for path in sorted(claimed & present.keys()):
        was = written.get(path)
        digest = output.digest_of(path, present[path], was)
        if digest in pending.get(path, ()) or (was and digest == was.digest):
            found.ours[path] = digest
        elif path in paths or path in above or path.is_relative_to(output.table):
            # An edited partition cannot just stay, since its rows would pass for the new result's.
            if not (was and _is_same_file(was, present[path])):
                raise in_the_way(output.url_of(path))
            found.ours[path] = digest
            if was.digest or not output.is_description(path):
                found.edited.append(path)
    _check_way_is_clear(output, found, paths, above, markers)
    return found


def check_clear(output: Output, job: str, export: str | None, takes_over: bool) -> Survey:
    """Refuse at the start of a run what would be refused at its end, as far as that is known."""
    paths = [output.folder / name for name in DESCRIPTIONS]
    if output.partitions != output.result:
        paths.append(output.result)
    if output.partitions:
        paths.append(output.partitions / "=" / "part")
    elif export:
        paths.append(output.export(export))
    return survey(output, job, paths, takes_over)


def _is_same_file(was: WrittenFile, now: Stamp) -> bool:
    """Return True unless the user has put another file in the place of ours."""
    return not was.digest or (was.stamp is not None and was.stamp.inode == now.inode)


def _folders_above(output: Output, paths: Iterable[Path]) -> set[Path]:
    parents = {path.parent for path in paths}
    above = {folder for parent in parents for folder in (parent, *parent.parents)}
    return {folder for folder in above if folder.is_relative_to(output.table)}


def _leftovers(output: Output, replaced: list[Manifest]) -> list[Path]:
    manifests = [output.path(name) for old in replaced for name in old.leftovers]
    manifests = [path for path in manifests if path.name == MANIFEST]
    markers = [path.with_name(SUCCESS) for path in manifests if path.parent != output.root]
    return markers + manifests


def _check_way_is_clear(
    output: Output, found: Survey, paths: Collection[Path], above: set[Path], markers: list[Path]
) -> None:
    files = output.files()
    leaving = found.ours.keys() - set(paths)
    for path in (*paths, *sorted(above)):
        if path in found.present and path not in found.ours:
            raise in_the_way(files.location(path))
    for marker in markers:
        if marker in found.present and found.present[marker].size:
            raise in_the_way(files.location(marker))
    for path in (*paths, *markers, output.folder / MANIFEST):
        if obstacle := files.obstacle(path, found.ours if path in paths else leaving):
            raise in_the_way(files.location(obstacle))
    files.check_writable([*paths, *markers, *leaving])


def _check_dates(output: Output, replaced: list[Manifest], job: str) -> None:
    """Refuse to delete what another date wrote, unless the job says that it overwrites."""
    if output.write_mode == OVERWRITE:
        return
    for old in replaced:
        is_appended = bool(old.leftovers and old.dates and not output.dates)
        if (is_appended or output.is_of_other_date(old)) and output.has_data(old):
            keep = 'set write_mode = "append" in the class'
            if not output.partition_by:
                keep = f"put the date in the output's path, or give it a partition_by and {keep}"
            this = f"{job} for {_shown(output.dates)}" if output.dates else job
            raise RunError(
                f"{this} would delete what {_shown(old.dates.items())} wrote to "
                f"{output.location}. To keep both, {keep}. "
                'To replace it, set write_mode = "overwrite".'
            )


def _check_append(output: Output, earlier: Manifest | None, job: str, takes_over: bool) -> None:
    """Refuse to add rows that the table may hold already, or to replace another job's."""
    table = output.location
    if earlier and earlier.job not in ("", job) and not takes_over:
        raise RunError(
            f"{earlier.job} has written {_shown(output.dates)} to {table}, and {job} would delete "
            "that. Give each job a table of its own, or replace that date with --force."
        )
    advice = 'Move the table, or run once with write_mode = "overwrite", which empties it.'
    whole = output.manifest_in(output.root)
    if whole and whole.dates.keys() != dict(output.dates).keys() and output.has_data(whole):
        raise RunError(
            f"{table} was written without {job}'s date parameters, so appending could double its "
            f"rows. {advice}"
        )
    for folder in output.dated_folders():
        if _shape(folder.name) != _shape(output.folder.name):
            raise RunError(
                f"{table} has the rows of {folder.name}, which is another kind of date than "
                f"{output.folder.name}, so appending could double them. {advice}"
            )


def _shape(period: str) -> str:
    """Return what the names of all the dates of one job have in common.

    >>> _shape("2026-03-01T07")
    '0-0-0T0'
    """
    return re.sub(r"\d+", "0", period)


def _shown(dates: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in dates)
