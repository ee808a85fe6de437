"""Every sample in the README and the docs runs as it stands, and prints what the page shows."""

import doctest
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest
from harness import LUIGI, PROJECT, write

import luigi_mapreduce
import tasks
from docs import reference

PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/*.md"))]
BLOCK = r"```{}\n((?:(?!```).*\n)*)```\n"
SAMPLE = re.compile("^" + BLOCK.format("(sh|python)") + f"(?:\n{BLOCK.format('text')})?", re.M)
FILE_NAME = re.compile(r"# (\w+\.py)\n")
SECONDS = r"(?<= in )[\d.]+(?= s\b)"


def shows(printed, expected):
    """Whether the expected lines were printed, in order, with any text for `…` and any times.

    A line with a time says that a job has ended, and jobs that run side by side end in any order.
    """
    lines = iter(printed.splitlines())
    for wanted in expected.splitlines():
        if wanted.strip() not in ("", "…"):
            parts = re.split(f"…|{SECONDS}", wanted)
            pattern = re.compile(".*".join(map(re.escape, parts)) + r"\s*")
            candidates = printed.splitlines() if re.search(SECONDS, wanted) else lines
            if not any(map(pattern.fullmatch, candidates)):
                return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_samples_run(page):
    for folder in ("data", "examples"):
        shutil.copytree(PROJECT / folder, folder)
    shutil.copy(PROJECT / "README.md", ".")
    environment = os.environ | {"PATH": f"{LUIGI.parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text, expected in SAMPLE.findall(page.read_text()):
        if language == "python":
            if named := FILE_NAME.match(text):
                compile(text, write(named[1], text), "exec")
                continue
            text = "python " + write("sample.py", text)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["bash", "-ec", text], env=environment, timeout=300, **streams)
        assert done.returncode == text.endswith("# This fails.\n"), text + done.stdout
        assert shows(done.stdout, expected), text + done.stdout


@pytest.mark.slow
def test_the_tutorials_files_pass_a_strict_type_check():
    tutorial = (PROJECT / "docs" / "tutorial.md").read_text()
    blocks = [text for language, text, _ in SAMPLE.findall(tutorial) if language == "python"]
    files = [write(FILE_NAME.match(text)[1], text) for text in blocks]
    assert len(files) == 3
    # A user's mypy is silent about an installed package's own code, as this option makes it here.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    environment = os.environ | {"MYPYPATH": str(PROJECT / "engine")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_reference_has_every_export_as_the_docstrings_have_it():
    text = reference.PAGE.read_text()
    assert text == reference.page(), "Run `make docs`."
    assert set(luigi_mapreduce.__all__) <= set(re.findall(r"^### (\w+)$", text, re.M))


def test_the_page_on_mapreduce_shows_the_oracle():
    oracle = (PROJECT / "examples" / "sequential.py").read_text()
    assert oracle in (PROJECT / "docs" / "mapreduce.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not Path(page.parent, link).exists()] == []


def test_the_examples_in_docstrings_run():
    packages = [luigi_mapreduce, tasks]
    found = [pkgutil.walk_packages(each.__path__, f"{each.__name__}.") for each in packages]
    outcomes = [doctest.testmod(importlib.import_module(each.name)) for each in chain(*found)]
    assert sum(each.attempted for each in outcomes) > 50
    assert not any(each.failed for each in outcomes)
