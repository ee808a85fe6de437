"""Every sample in the README and the docs runs as it stands."""

import doctest
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
from itertools import chain
from pathlib import Path

import pytest
from harness import LUIGI, PROJECT, write

import luigi_mapreduce
import tasks

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
SAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_samples_run(page):
    for folder in ("data", "examples"):
        shutil.copytree(PROJECT / folder, folder)
    shutil.copy(PROJECT / "README.md", ".")
    environment = os.environ | {"PATH": f"{LUIGI.parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in SAMPLE.findall(page.read_text()):
        if language == "python":
            named = re.match(r"# (\w+\.py)\n", text)
            text = "python " + write(named[1] if named else "sample.py", text)
        done = subprocess.run(
            ["bash", "-ec", text], env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, text + done.stdout + done.stderr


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
