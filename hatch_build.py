"""Adds the compiled core to a wheel, or builds it in the checkout for an editable install."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileCore(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = runpy.run_path(str(Path(self.root, "build_core.py")))
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            core["build"](core["SOURCES"])
        elif built := core["build"](Path(self._folder.name)):
            build_data["force_include"][str(built)] = f"{core['PACKAGE']}/{built.name}"
            build_data.update(pure_python=False, infer_tag=True)
