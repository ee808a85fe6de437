"""Luigi targets as paths."""

import os
from typing import Any

import luigi

from luigi_mapreduce.errors import RunError


def is_hdfs(path: object) -> bool:
    return str(path).startswith("hdfs:/")


def hdfs_target(path: str) -> luigi.Target:
    from luigi.contrib.hdfs import HdfsTarget

    return HdfsTarget(path)


def path_of(target: Any = None) -> str:
    if isinstance(target, luigi.LocalTarget):
        return os.fspath(target.path)
    if any(kind.__name__ == "HdfsTarget" for kind in type(target).__mro__):
        if not (is_hdfs(target.path) or target.path.startswith("/")):
            raise RunError(f"Give the HDFS path {target.path} in full, from hdfs:// or from /.")
        return str(target.path if is_hdfs(target.path) else f"hdfs://{target.path}")
    raise RunError(f"A job reads and writes a LocalTarget or an HdfsTarget, not {target!r}.")
