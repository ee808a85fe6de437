"""The archives, unpacked as a node unpacks them, under a Python that has no packages."""

import subprocess
from pathlib import Path
from zipfile import ZipFile

from luigi_mapreduce.kernels import core
from luigi_mapreduce.runners.hadoop.submit import archives

IMPORT_ALL = """
import importlib, runpy, sys
runpy.run_path("code/luigi-mapreduce.py")["import_from"]("code", "libraries")
for name in sys.argv[1:]:
    assert importlib.import_module(name).__file__.endswith(".so"), name
from luigi_mapreduce.kernels import core
print(core.IS_COMPILED)
"""


def test_few_files_are_unpacked_and_every_compiled_module_loads(bare_python):
    unpacked = []
    for folder, archive in {"code": archives.code({}), "libraries": archives.libraries([])}.items():
        archive.write(Path("archive.zip"))
        with ZipFile("archive.zip") as file:
            file.extractall(folder)
            unpacked += file.namelist()
    assert len(unpacked) < 50

    modules = [name for name in unpacked if name.endswith(".so") and ".libs/" not in name]
    names = [name.partition(".")[0].replace("/", ".") for name in modules]
    printed = subprocess.check_output([bare_python, "-c", IMPORT_ALL, *names], text=True)
    assert len(names) > 5 and printed == f"{core.IS_COMPILED}\n"
