"""Builds an sdist, and from it a manylinux wheel for each supported Python that this machine has.

A wheel runs on systems whose C and C++ libraries are about as new as this machine's, and its name
says which. For older systems and other processors, run cibuildwheel.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parent
CLASSIFIER = "Programming Language :: Python :: "
# The linker command that Python was built with may put this machine's folders in the wheel.
LINKERS = {"LDSHARED": "cc -shared", "LDCXXSHARED": "c++ -shared"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", help="as in 3.12 (default: all that are supported)")
    parser.add_argument("--output", type=Path, default=PROJECT / "dist", help="default: dist/")
    options = parser.parse_args()
    pythons = {
        version: find_python(version) for version in options.versions or supported_versions()
    }
    missing = [version for version, python in pythons.items() if not python]
    if options.versions and missing:
        sys.exit(f"Python {missing[0]} is not on PATH.")

    with tempfile.TemporaryDirectory() as scratch:
        sdist = build_sdist(Path(scratch))
        options.output.mkdir(parents=True, exist_ok=True)
        print("Built", shutil.copy(sdist, options.output))
        for python in filter(None, pythons.values()):
            print("Built", build_wheel(sdist, python, options.output))
    for version in missing:
        print(f"Python {version} is not on PATH, so it got no wheel.")


def supported_versions() -> list[str]:
    """Return the versions of Python that the package's classifiers name."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    named = [each.removeprefix(CLASSIFIER) for each in project["classifiers"]]
    return [version for version in named if version.startswith("3.")]


def find_python(version: str) -> str | None:
    """Return the path of a version of Python that is on PATH, or that pyenv has."""
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    if not shutil.which(f"python{version}"):
        return None
    # A shim of pyenv's is on PATH for every version that it has, but runs only the selected one.
    done = subprocess.run(
        [f"python{version}", "-c", "import sys; print(sys.executable)"],
        env=os.environ | {"PYENV_VERSION": version},
        capture_output=True,
        text=True,
    )
    return done.stdout.strip() if done.returncode == 0 else None


def build_sdist(folder: Path) -> Path:
    run_module("build", "--sdist", "--outdir", folder, PROJECT)
    return next(folder.glob("*.tar.gz"))


def build_wheel(sdist: Path, python: str, output: Path) -> str:
    """Build a wheel from the sdist, which shows that the sdist is whole. Return its path."""
    with tempfile.TemporaryDirectory() as scratch:
        source, plain, tagged = (Path(scratch, name) for name in ("source", "plain", "tagged"))
        shutil.unpack_archive(sdist, source)
        (project,) = source.iterdir()
        run_module("pip", "--python", python, "wheel", "--no-deps", "--wheel-dir", plain, project)
        (wheel,) = plain.iterdir()
        if wheel.name.endswith("-none-any.whl"):
            sys.exit(
                f"The core was not compiled. Install a C++ compiler and the headers of {python}."
            )
        # The core needs only libraries that every manylinux system has, so nothing is patched.
        run_module("auditwheel", "repair", "--patcher", "none", "--wheel-dir", tagged, wheel)
        (wheel,) = tagged.iterdir()
        return str(shutil.copy(wheel, output))


def run_module(*arguments: str | Path) -> None:
    """Run a module of this Python, and show what it printed only if it fails."""
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(
        command,
        env=LINKERS | os.environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\n{' '.join(command)} failed.")


if __name__ == "__main__":
    main()
