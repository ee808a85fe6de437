"""Real Hadoops: the local runner for breadth, and HDFS with YARN for what only they can show."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import PROJECT

MOUNT = "<property><name>fs.viewfs.mounttable.{name}.linkFallback</name><value>file://{folder}</value></property>"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.hadoop)
            # Each Hadoop is started once, by the one test process that runs its group.
            item.add_marker(
                pytest.mark.xdist_group(
                    "yarn" if item.get_closest_marker("yarn") else "local-runner"
                )
            )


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
        # Only Hadoop can read these two file systems, but a test can write them without a JVM.
        site = home / "etc/hadoop/core-site.xml"
        mounts = "".join(MOUNT.format(name=name, folder=home / name) for name in ("one", "two"))
        site.write_text(site.read_text().replace("</configuration>", f"{mounts}</configuration>"))
        yield home


@pytest.fixture(scope="session")
def yarn_home(tmp_path_factory):
    with started(tmp_path_factory.mktemp("yarn"), "--strict") as home:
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
    home = request.getfixturevalue(
        "yarn_home" if request.node.get_closest_marker("yarn") else "local_runner_home"
    )
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    # No job here is long enough to gain from Java's optimising compiler.
    monkeypatch.setenv("HADOOP_OPTS", "-XX:TieredStopAtLevel=1")
    return ["--backend", "hadoop", "--node-python", bare_python]


@pytest.fixture
def mounted(local_runner_home, tmp_path):
    """Makes ./one the files of viewfs://one/, and ./two those of viewfs://two/."""
    for name in ("one", "two"):
        shutil.rmtree(local_runner_home / name, ignore_errors=True)
        (local_runner_home / name).mkdir()
        (tmp_path / name).symlink_to(local_runner_home / name)


@pytest.fixture
def wrap(on_hadoop, tmp_path, monkeypatch):
    """Gives a function that puts shell code before each client command, and returns their log."""
    real, folder, log = (
        Path(shutil.which("hadoop")).parent,
        tmp_path / "wrappers",
        tmp_path / "calls",
    )
    folder.mkdir()
    monkeypatch.setenv("HADOOP_HOME", str(real.parent))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(code=":"):
        log.write_text("")
        for program in ("hadoop", "yarn", "mapred"):
            (folder / program).write_text(
                "#!/bin/sh\n"
                f'if [ -z "$mapreduce_task_id" ] && [ "$1" != classpath ]; then\n'
                f'echo "{program} $*" >> {log}\n{code}\nfi\nexec {real / program} "$@"\n'
            )
            (folder / program).chmod(0o755)
        return log

    return install


@pytest.fixture
def quiet_client(monkeypatch):
    monkeypatch.setenv("HADOOP_CLIENT_OPTS", "-Dhadoop.root.logger=WARN,console")
