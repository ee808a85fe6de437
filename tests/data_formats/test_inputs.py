"""Which files an input names."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from harness import build, write

from luigi_mapreduce import RunError
from luigi_mapreduce.storage import globs
from luigi_mapreduce.storage.listing import find_input, folder_columns, shown
from luigi_mapreduce.storage.output import Output
from tasks import WordCount


def found(*inputs, output="new"):
    folder = os.path.abspath(output)
    files, skipped = find_input(inputs, Output(Path(folder), Path(folder, "result.tsv")))
    return [shown(file.path) for file in files], "\n".join(skipped)


@pytest.fixture
def two_results():
    write("in/a.txt", "a\n")
    assert build(WordCount(input_path="in", output_path="days/1", format="jsonl"))
    shutil.copytree("days/1", "days/2")


def test_a_jobs_output_beside_the_data_is_skipped_and_named(two_results):
    write("days/1/notes.txt", "mine\n")
    for pattern in (".", "*", "**/*"):
        files, skipped = found(pattern)
        assert files == ["days/1/notes.txt", "in/a.txt"]
        assert "as a job's output: days/1/counters.json" in skipped


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        ("days/1", ["days/1/result.tsv"]),
        ("days/1/", ["days/1/result.tsv"]),
        ("days/*", ["days/1/result.tsv", "days/2/result.tsv"]),
        ("days/1/*", ["days/1/result.tsv"]),
        ("days/*/result.tsv", ["days/1/result.tsv", "days/2/result.tsv"]),
        ("days/*/*.jsonl", ["days/1/result.jsonl", "days/2/result.jsonl"]),
        ("days/2/run.json", ["days/2/run.json"]),
    ],
)
def test_a_jobs_output_is_read_where_it_is_asked_for(two_results, pattern, files):
    assert found(pattern) == (files, "")


def test_a_folder_of_output_folders_is_refused_with_what_to_give(two_results):
    with pytest.raises(RunError, match="days holds only what jobs wrote"):
        found("days")


def test_an_unfinished_result_is_refused(two_results):
    os.remove("days/2/_SUCCESS")
    with pytest.raises(RunError, match="days/2 has no _SUCCESS"):
        found("days/*")


def test_a_job_never_reads_its_own_output(two_results):
    write("days/1/saved again.tsv", "a\t1\n")
    files, skipped = found("in", ".", output="days/1")
    assert files == ["in/a.txt"] and "days/1/saved again.tsv" in skipped
    with pytest.raises(RunError, match="own output"):
        found("days/1/result.jsonl", output="days/1")
    with pytest.raises(RunError, match="No input"):
        found("days/2", output="days/2")


def test_a_file_of_the_users_is_read_though_a_job_could_have_given_its_name():
    names = ["in/result.jsonl", "in/result.xlsx", "in/run.json"]
    for name in names:
        write(name, '{"files": ["result.jsonl"]}\n')
    assert found("in", output="in") == (names, "")


@pytest.mark.parametrize("pattern", ["in", "in/*"])
def test_a_hidden_name_is_named_unless_it_is_a_marker(pattern):
    for name in ("a.txt", "_2024.csv", "_old/b.txt", "_SUCCESS", ".a.txt.crc", "_day=1/c.txt"):
        write(f"in/{name}", "a\n")
    files, skipped = found(pattern)
    assert files == ["in/_day=1/c.txt", "in/a.txt"]
    assert "starts with _ or .: in/_2024.csv, in/_old. Name" in skipped
    assert "_2024" not in found(pattern, "in/_2024.csv")[1]


def test_a_file_url_is_a_local_path():
    path = os.path.abspath(write("my data/a.txt", "a\n"))
    assert (
        found(f"file://{path}")[0]
        == found(f"file://{path.replace(' ', '%20')}")[0]
        == ["my data/a.txt"]
    )


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("nosuch://b/k", "scheme nosuch://"),
        ("s3:/b/k", "one slash"),
        ("gs://b/k", "gcsfs"),
        ("file://in", "full path"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_by_name(url, words):
    with pytest.raises(RunError, match=words):
        found(url)


def test_a_password_is_never_shown():
    assert shown("sftp://amy:secret@host/a") == "sftp://amy:***@host/a"
    assert shown("https://host/a.csv?signature=secret") == "https://host/a.csv"


def test_a_folders_value_has_the_type_that_fits_every_file():
    paths = [
        "/x/n=1/zip=10001/day=2024-03-01/a",
        "/y/n=__HIVE_DEFAULT_PARTITION__/zip=01234/s=a%2Fb/k=v.csv",
    ]
    assert list(folder_columns(paths).values()) == [
        (("n", "1", "int"), ("zip", "10001", "text"), ("day", "2024-03-01", "date")),
        (("n", None, "int"), ("zip", "01234", "text"), ("s", "a/b", "text")),
    ]


TREE = ["d1/a", "d2/a", "d2/deep/b", "d3/c", "e[1]/a", "f{x,y}/a", "g*/a"]


@pytest.mark.parametrize(
    "pattern",
    ["d[^1]", "d[!1]/?", "{d1,d2/deep,d9}", "d{1..2}/a", "**/b", "d2/**", "*/", r"g\*", "d[2-3]/*"],
)
def test_a_glob_selects_what_bash_does_on_every_backend(pattern):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name in TREE:
            archive.write(write(f"in/{name}", "a\n"))
    script = f"shopt -s globstar; find in/{pattern} -type f"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
    expected = sorted(set(printed.split()))
    assert expected and found(f"in/{pattern}")[0] == expected
    tail = f"::{os.path.abspath('all.zip')}"
    assert found(f"zip://in/{pattern}{tail}")[0] == [f"zip://{name}{tail}" for name in expected]
    assert [f"in/{name}" for name in TREE if globs.selects(pattern, name)] == expected


@pytest.mark.parametrize("pattern", ["e[1]", "e[1]/*", "f{x,y}", "f{x,y}/*"])
def test_a_name_that_exists_is_no_glob(pattern):
    for name in [*TREE, "e1/b", "fx/b"]:
        write(name, "a\n")
    assert found(pattern)[0] == [f"{pattern.removesuffix('/*')}/a"]


@pytest.mark.parametrize("pattern", ["in", "in/*/*", "in/**/a"])
def test_a_folder_that_may_not_be_listed_is_never_taken_for_empty(pattern, monkeypatch):
    def listdir(path, real=os.listdir):  # Root may list any folder, whatever its mode.
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    write("in/open/a", "a\n")
    write("in/locked/a", "a\n")
    monkeypatch.setattr(os, "listdir", listdir)
    with pytest.raises(RunError, match="Cannot read in/locked: Permission denied"):
        found(pattern)
