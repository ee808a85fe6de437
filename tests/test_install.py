"""Installed away from the checkout, the command works in an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PROJECT, result

from luigi_mapreduce.kernels import core


def call(*words, cwd=None, **variables):
    """All that a command prints."""
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONPATH"
    } | variables
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=environment, **streams)
    assert done.returncode == 0, done.stdout
    return done.stdout


def as_wheel(**variables):
    call(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--wheel-dir",
        "dist",
        PROJECT,
        **variables,
    )
    return next(Path("dist").iterdir())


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


@pytest.mark.sampled(1)
@pytest.mark.slow
@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_installed_command(has_compiler):
    source = (
        as_git_url() if has_compiler else as_wheel(CC="no-such-compiler", CXX="no-such-compiler")
    )
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "--quiet",
        "--no-compile",
        source,
    )
    os.mkdir("empty")
    luigi = Path("env/bin/luigi").absolute()
    said = call(luigi, "--module", "tasks", "AverageScore", "--local-scheduler", cwd="empty")
    assert result("empty/out/AverageScore") == "张三\t82\n李四\t90\n王五\t82\n赵六\t76\n"
    assert "site-packages" in said and "DEBUG" not in said
    assert ("compiled core is not installed" in said) != has_compiler
    assert Path("empty/out/AverageScore/report.html").stat().st_size
    assert not list(Path("env").glob("lib/*/site-packages/engine"))

    # A record job gives what the built-in one does, with either core.
    shutil.copy(PROJECT / "examples" / "same_score.py", "empty")
    for module, job in (("same_score", "FindTies"), ("tasks", "SameScore")):
        flags = ["--local-scheduler", "--input", PROJECT / "data" / "same-score"]
        call(luigi, "--module", module, job, *flags, cwd="empty", PYTHONPATH=".")
    assert result("empty/out/FindTies") == result("empty/out/SameScore")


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
