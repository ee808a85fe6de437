"""Whole runs on the files in saved_files.toml. A list is a gzip file's members."""

import gzip
import tomllib
from pathlib import Path

import pytest
from harness import build, result, write

import tasks

CASES = tomllib.loads(Path(__file__).with_name("saved_files.toml").read_text(encoding="utf-8"))[
    "case"
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_saved_file(case, capsys):
    for name, content in case["files"].items():
        if isinstance(content, list):
            write(f"in/{name}", b"".join(gzip.compress(member.encode()) for member in content))
        else:
            write(f"in/{name}", content.encode(case.get("encoding", "utf-8")))
    options = {"input_path": f"in/{case.get('input', '')}", "output_path": "out", "cores": "1"}
    flags = case.get("args", [])
    for flag, value in zip(flags[::2], [*flags[1::2], "true"], strict=False):
        options[flag.removeprefix("--").replace("-", "_")] = value
    succeeded = build(getattr(tasks, case["job"]).from_str_params(options))
    if "want" in case:
        assert succeeded and result() == case["want"]
    else:
        said = capsys.readouterr().err
        assert not succeeded and all(word in said for word in case["refuses"])
