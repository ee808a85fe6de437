"""Installed away from the checkout, the command works in an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import oracles
import pytest
from harness import PROJECT, counters, result, write

from luigi_mapreduce.kernels import core

OWN_JOB = """
from luigi_mapreduce import MapReduceTask
from luigi_mapreduce.kernels import core


class Words(MapReduceTask):
    def init_mapper(self):
        self.incr_counter("Core", "Compiled", int(core.IS_COMPILED))

    def mapper(self, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)
"""


def call(*words, cwd=None, **variables):
    """All that a command prints."""
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONPATH"
    } | variables
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=environment, **streams)
    assert done.returncode == 0, done.stdout
    return done.stdout


def as_git_url():
    for name in ("engine", "tasks", "data"):
        shutil.copytree(PROJECT / name, Path("clone", name))
    for name in ("pyproject.toml", "build_core.py", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(PROJECT / name, "clone")
    for words in (
        "init -q",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -qm test",
    ):
        call("git", *words.split(), cwd="clone")
    return f"git+{Path('clone').absolute().as_uri()}"


def install(source, **variables):
    """Install into a new environment, and return its folder of commands."""
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    call(*pip, "install", "--quiet", "--no-compile", source, **variables)
    return Path("env/bin").absolute()


def check_jobs(commands, has_core):
    """Run the sample and a job of one's own, with only the environment's commands on PATH."""
    os.mkdir("empty")
    place = {"cwd": "empty", "PATH": str(commands)}
    said = call("luigi", "--module", "tasks", "AverageScore", "--local-scheduler", **place)
    assert result("empty/out/AverageScore") == "张三\t82\n李四\t90\n王五\t82\n赵六\t76\n"
    assert "site-packages" in said and "DEBUG" not in said
    assert Path("empty/out/AverageScore/report.html").stat().st_size

    write("empty/own.py", OWN_JOB)
    write("empty/in.txt", "to be or\nnot to be\n")
    own = ["--module", "own", "Words", "--local-scheduler", "--input", "in.txt"]
    said = call("python", "-m", "luigi", *own, **place)
    assert result("empty/out/Words") == oracles.word_count("to be or not to be")
    assert counters("empty/out/Words").get("Compiled", 0) == has_core
    assert ("compiled core is not installed" in said) != has_core


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="the wheel is built with a C++ compiler")
def test_the_wheel_has_the_core_and_needs_no_compiler():
    version = "{}.{}".format(*sys.version_info)
    call(sys.executable, PROJECT / "build_dist.py", "--output", "dist", version)
    (wheel,) = Path("dist").absolute().glob("*manylinux*.whl")
    assert len(list(Path("dist").glob("*.tar.gz"))) == 1
    names = ZipFile(wheel).namelist()
    assert "luigi_mapreduce/py.typed" in names
    packages = {name.split("/")[0] for name in names if name.endswith(".py")}
    assert packages == {"luigi_mapreduce", "tasks"}

    commands = install(wheel, PATH=str(Path("env/bin").absolute()))
    assert not any(shutil.which(name, path=commands) for name in ("cc", "c++", "gcc", "g++"))
    check_jobs(commands, has_core=True)
    assert "usage" in call(commands / "luigi-mapreduce", "--help")


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("has_compiler", [True, False])
def test_an_install_from_source_builds_the_core_if_it_can(has_compiler):
    variables = {} if has_compiler else {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    check_jobs(install(as_git_url(), **variables), has_core=has_compiler)


@pytest.mark.skipif(
    not core.IS_COMPILED, reason="the core is not compiled: run python build_core.py"
)
def test_a_build_of_other_sources_is_not_used():
    package = shutil.copytree(PROJECT / "engine" / "luigi_mapreduce", Path("luigi_mapreduce"))
    ask = (
        sys.executable,
        "-c",
        "from luigi_mapreduce.kernels import core; print(core.Sums.__module__)",
    )
    assert call(*ask).strip().endswith("compiled")
    with open(package / "kernels" / "core" / "sums.pxi", "a") as source:
        source.write("# edited\n")
    assert call(*ask).strip().endswith("plain")
