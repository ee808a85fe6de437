"""The output committer by itself, on a disk and on S3."""

import errno
import itertools
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from harness import write

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.targets import output_of, target_at, with_dates
from luigi_mapreduce.storage import commit, remote
from luigi_mapreduce.storage.committer import OutputCommitter
from luigi_mapreduce.storage.manifest import FORMAT, Manifest
from luigi_mapreduce.storage.output import Output

OLD = {"day=1": b"same", "day=2": b"old", "day=3": b"dropped"}
NEW = {"day=1": b"same", "day=2": b"new", "day=4": b"added"}
OTHER = {"day=2": b"another date's", "day=3": b"late"}


def table(date="2026-03-01", mode="append", place="lake"):
    sink = output_of(target_at(f"{place}/table"), False, "", ["day"])
    return Output.of(with_dates(sink, mode, {"date": date}))


def publish(output, partitions, job="Sales"):
    output.create()
    with OutputCommitter(output) as committer:
        for name, rows in partitions.items():
            committer.draft(output.part_path(name, output.result_type)).write(rows)
        committer.draft(output.folder / "run.json").write(repr(partitions).encode())
        return committer.commit(Manifest(format=FORMAT, job=job, dates=dict(output.dates)))


def rows(place="lake"):
    return sorted(path.read_bytes() for path in Path(place, "table").rglob("part-*"))


class Disk:
    place = "lake"

    def files(self):
        """Give each file's bytes, with what would show that it was written again."""
        paths = (path for path in Path("lake").rglob("*") if path.is_file())
        kept = (path for path in paths if "_work" not in path.parts)
        return {str(path): (path.read_bytes(), path.stat().st_ino) for path in kept}

    def save(self):
        shutil.copytree("lake", "saved")

    def restore(self):
        shutil.rmtree("lake")
        shutil.copytree("saved", "lake")

    def forget_work(self):
        for folder in list(Path("lake").rglob("_work")):
            shutil.rmtree(folder)

    def fail(self, patch, guard):
        opened = commit.TemporaryFile.__init__

        def open_draft(draft, *arguments):
            opened(draft, *arguments)
            draft.write = guard("write", draft.write)

        patch.setattr(commit.TemporaryFile, "__init__", open_draft)
        patch.setattr(os, "fsync", guard("sync", lambda descriptor: None))
        patch.setattr(os, "replace", guard("rename", os.replace))
        patch.setattr(Path, "unlink", guard("delete", Path.unlink, is_draft))


def is_draft(path, *_):
    return path.name.startswith("draft-")


class Bucket:
    def __init__(self, s3):
        self.s3 = s3
        self.place = f"{s3.url}/lake"

    def files(self):
        return {key: (self.s3.get(key), self.s3.written(key)) for key in self.s3.names()}

    def save(self):
        self._saved = self.files()

    def restore(self):
        for key in self.s3.names():
            self.s3.delete(key)
        for key, (content, _) in self._saved.items():
            self.s3.put(key, content)

    def forget_work(self):
        shutil.rmtree("out")

    def fail(self, patch, guard):
        patch.setattr(remote, "upload", guard("write", remote.upload))
        patch.setattr(remote, "remove", guard("delete", remote.remove))


@pytest.fixture(params=["disk", "s3"])
def store(request, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Disk() if request.param == "disk" else Bucket(request.getfixturevalue("s3"))


def parts(files):
    return {name: content for name, (content, _) in files.items() if "/part-" in name}


@pytest.mark.sampled(3)
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_whichever_step_fails_a_reader_sees_one_table_or_no_marker(store, mode, monkeypatch):
    output = table(mode=mode, place=store.place)
    publish(table("2026-02-28", "append", store.place), OTHER)
    publish(table("2026-03-01", "append", store.place), OLD)
    store.save()
    old = parts(store.files())
    publish(output, NEW)
    new = parts(store.files())
    kept = list(OTHER.values()) if mode == "append" else []
    assert sorted(new.values()) == sorted([*NEW.values(), *kept])

    failed = []
    for failing in itertools.count():
        store.restore()
        before, steps = store.files(), itertools.count()

        def guard(name, call, is_exempt=lambda *_: False, steps=steps, failing=failing):
            def guarded(*arguments, **options):
                if not is_exempt(*arguments) and next(steps) == failing:
                    failed.append(name)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return call(*arguments, **options)

            return guarded

        with monkeypatch.context() as patch:
            store.fail(patch, guard)
            try:
                publish(output, NEW)
            except OSError:
                pass
            else:
                break
        after = store.files()
        if {"lake/table/_SUCCESS", "lake/_table.run/_SUCCESS"} & after.keys():
            assert parts(after) in (old, new), failing
        if mode == "append":
            others = [name for name in before if "2026-02-28" in name]
            assert [after.get(name) for name in others] == [before[name] for name in others]
        assert not list(Path().rglob("draft-*")), failing

        store.forget_work()
        publish(output, NEW)
        assert parts(store.files()) == new, failing
        assert "lake/_table.run/_SUCCESS" in store.files(), failing
        assert not output.damaged(output.manifest()), failing
    kinds = {"write", "delete"} | ({"sync", "rename"} if isinstance(store, Disk) else set())
    assert set(failed) == kinds and len(failed) == failing


def test_no_date_marks_a_table_that_another_has_half_written(store):
    publish(table("2026-03-01", place=store.place), OLD)
    half_written = table("2026-03-01", place=store.place)
    half_written.files().remove([half_written.folder / "_SUCCESS"])
    publish(table("2026-03-02", place=store.place), OTHER)
    assert not {"lake/table/_SUCCESS", "lake/_table.run/_SUCCESS"} & store.files().keys()
    publish(half_written, OLD)
    assert "lake/_table.run/_SUCCESS" in store.files()


def test_a_job_that_begins_to_append_takes_over_the_date_that_it_wrote_before(store):
    publish(table("2026-03-01", "", store.place), OLD)
    before = store.files()
    with pytest.raises(RunError, match=r"2026-03-02 would delete what --date 2026-03-01.*append"):
        publish(table("2026-03-02", "", store.place), OTHER)
    assert store.files() == before
    publish(table("2026-03-02", "append", store.place), OTHER)
    publish(table("2026-03-01", "append", store.place), NEW)
    assert sorted(parts(store.files()).values()) == sorted([*NEW.values(), *OTHER.values()])
    with pytest.raises(RunError, match="would delete"):
        publish(table("2026-03-01", "", store.place), OLD)


def test_an_append_that_could_double_or_delete_rows_is_refused():
    publish(table(), OLD)
    with pytest.raises(RunError, match="another kind of date"):
        publish(table("2026-03-01T07"), NEW)
    with pytest.raises(RunError, match="Sales has written"):
        publish(table(), NEW, job="Refunds")
    publish(replace(table(mode="overwrite"), dates=()), NEW)
    with pytest.raises(RunError, match="could double"):
        publish(table(), NEW)
    assert rows() == sorted(NEW.values())


@pytest.mark.parametrize(
    "obstruct",
    [
        lambda: write("lake/table/day=4", "mine"),
        lambda: write("lake/table/day=4/part-0.tsv", "mine"),
        lambda: write("lake/table/day=4/part-0.tsv/notes", "mine"),
        lambda: os.symlink("nowhere", "lake/table/day=4"),
        lambda: os.replace(write("mine", "mine"), "lake/table/day=3/part-0.tsv"),
    ],
    ids=["for a folder", "for a file", "a folder", "a broken link", "for a file that would go"],
)
def test_an_obstacle_stops_the_commit_before_any_change(obstruct):
    publish(table(mode=""), OLD)
    obstruct()
    before = Disk().files()
    with pytest.raises(RunError, match="is in the way"):
        publish(table(mode=""), NEW)
    assert Disk().files() == before


def test_an_edited_partition_is_kept_outside_the_table():
    publish(table(), OLD)
    (edited,) = Path("lake/table/day=3").iterdir()
    edited.write_bytes(b"corrected")
    ((_, copy),) = publish(table(), NEW)
    assert copy.read_bytes() == b"corrected" and rows() == sorted(NEW.values())


def test_a_table_on_a_mount_of_its_own():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as volume:
        os.mkdir("lake")
        os.symlink(volume, "lake/table")
        for partitions in (OLD, NEW):
            publish(table(), partitions)
        assert rows() == sorted(NEW.values()) and sorted(os.listdir(volume)) == sorted(NEW)
