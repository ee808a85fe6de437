"""Installed away from the checkout, the command works in an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PROJECT, result


def call(*words, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(list(map(str, words)), env=environment, check=True, **options)


def as_wheel():
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", PROJECT)
    return next(Path("dist").iterdir())


def as_git_url():
    for name in ("engine", "tasks", "data"):
        shutil.copytree(PROJECT / name, Path("clone", name))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(PROJECT / name, "clone")
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        call("git", *words.split(), cwd="clone")
    return f"git+{Path('clone').absolute().as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [as_wheel, as_git_url])
def test_the_installed_command(source):
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--quiet", "--no-compile", source())
    os.mkdir("empty")
    luigi = Path("env/bin/luigi").absolute()
    said = call(luigi, "--module", "tasks", "AverageScore", "--local-scheduler", cwd="empty", capture_output=True)
    assert result("empty/out/AverageScore") == "张三\t82\n李四\t90\n王五\t82\n赵六\t76\n"
    assert b"site-packages" in said.stdout and b"DEBUG" not in said.stderr
