"""MapReduce jobs as Luigi tasks. Everything that a job needs is imported from here."""

import sys
from importlib.util import find_spec

if sys.platform == "win32" or find_spec("fcntl") is None:
    raise ImportError(
        "luigi-mapreduce needs fork and file locks, which Windows lacks. Run it in WSL: "
        "give `wsl --install` in PowerShell, and install the package there."
    )

from luigi_mapreduce import startup as startup

# isort: split
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import BadRecord, RunError
from luigi_mapreduce.formats.base import JsonLines, Lines
from luigi_mapreduce.formats.block import Rule, Schema
from luigi_mapreduce.formats.table.columns import Number, Text, fold
from luigi_mapreduce.formats.table.head import Head
from luigi_mapreduce.formats.table.rows import Row
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.text.dialect import Dialect
from luigi_mapreduce.jobs.daily import DailyBatch
from luigi_mapreduce.jobs.follows_input import FollowsInput
from luigi_mapreduce.jobs.frame_job import FrameTask
from luigi_mapreduce.jobs.hadoop_job import HadoopJobTask
from luigi_mapreduce.jobs.mr_job import MrJob
from luigi_mapreduce.jobs.options import Option, flag, whole_number
from luigi_mapreduce.jobs.record_job import MapReduceTask
from luigi_mapreduce.jobs.streaming_job import StreamingJob
from luigi_mapreduce.jobs.targets import UrlTarget, target_at
from luigi_mapreduce.jobs.testing import run_job
from luigi_mapreduce.kernels.aggregate import Aggregate
from luigi_mapreduce.kernels.frame.one_pass import SplitWords
from luigi_mapreduce.kernels.record.costly import batched, memoized
from luigi_mapreduce.storage.chart import Chart
from luigi_mapreduce.version import __version__ as __version__

__all__ = [
    "Aggregate",
    "BadRecord",
    "Chart",
    "Counters",
    "DailyBatch",
    "Dialect",
    "FollowsInput",
    "FrameTask",
    "HadoopJobTask",
    "Head",
    "JsonLines",
    "Lines",
    "MapReduceTask",
    "MrJob",
    "Number",
    "Option",
    "Row",
    "Rule",
    "RunError",
    "Schema",
    "SplitWords",
    "StreamingJob",
    "Table",
    "Text",
    "UrlTarget",
    "batched",
    "flag",
    "fold",
    "memoized",
    "run_job",
    "target_at",
    "whole_number",
]
