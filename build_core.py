"""Compiles the core. `python build_core.py` does so in place, and hatch_build.py for an install."""

import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

PACKAGE = "luigi_mapreduce/kernels/core"
SOURCES = Path(__file__).parent / "engine" / PACKAGE


def build(folder: Path) -> Path | None:
    """Put the compiled core in a folder. With no C++ compiler, say so and return None."""
    # The core checks this when it is imported, so that a build of other sources never runs.
    checksum = zlib.crc32(
        b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.p[xy][xi]")))
    )
    extension = Extension(
        f"{PACKAGE.replace('/', '.')}.compiled",
        [str(SOURCES / "compiled.pyx")],
        define_macros=[("SOURCES_CHECKSUM", f"{checksum}U")],
        extra_compile_args=["-O2", "-g0"],
    )
    with tempfile.TemporaryDirectory() as scratch:
        modules = cythonize([extension], build_dir=scratch, force=True, quiet=True)
        command = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
        command.build_lib = command.build_temp = scratch
        command.ensure_finalized()
        try:
            command.run()
        except (BaseError, CCompilerError) as error:
            print(
                f"The core was not compiled ({error}). Jobs will run in plain Python, more slowly.",
                file=sys.stderr,
            )
            return None
        built = Path(command.get_outputs()[0])
        # Renamed into place, since a running job may have the old file mapped.
        os.replace(shutil.copy(built, folder / f".{built.name}"), folder / built.name)
    return folder / built.name


if __name__ == "__main__":
    build(SOURCES)
