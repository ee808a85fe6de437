"""Real Hadoops for the tests: the local runner for breadth, and HDFS with YARN for what only they can show."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import PROJECT


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.hadoop)
            # Each Hadoop is started once, by the one test process that runs its group.
            item.add_marker(pytest.mark.xdist_group("yarn" if item.get_closest_marker("yarn") else "local-runner"))


@contextmanager
def started(home, *flags):
    if missing := [tool for tool in ("java", "mvn") if not shutil.which(tool)]:
        pytest.skip(f"Hadoop needs Java and Maven, and {missing[0]} is not on PATH")
    cluster = [sys.executable, "-m", "cluster"]
    try:
        subprocess.run([*cluster, "start", "--home", home, *flags], cwd=PROJECT, check=True)
        yield home
    finally:
        subprocess.run([*cluster, "stop", "--home", home], cwd=PROJECT, check=True)


@pytest.fixture(scope="session")
def local_runner_home(tmp_path_factory):
    with started(tmp_path_factory.mktemp("local-runner"), "--local-runner") as home:
        yield home


@pytest.fixture(scope="session")
def yarn_home(tmp_path_factory):
    with started(tmp_path_factory.mktemp("yarn")) as home:
        if (home / "local-runner").exists():
            pytest.skip("HDFS and YARN need a network namespace, and none can be made here")
        yield home


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare-python")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin" / "python"


@pytest.fixture
def on_hadoop(request, bare_python, monkeypatch):
    """Puts a Hadoop on PATH, and gives the flags that send a job to it."""
    home = request.getfixturevalue("yarn_home" if request.node.get_closest_marker("yarn") else "local_runner_home")
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    return ["--backend", "hadoop", "--node-python", bare_python]
