import sys

import pytest
from rerun_kit import forget_modules


@pytest.fixture
def importable(in_empty_folder, tmp_path, monkeypatch):
    """Modules in the test's folder can be imported, and are forgotten after it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()
