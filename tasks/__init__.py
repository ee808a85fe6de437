"""MapReduce jobs as Luigi tasks. Everything that a job needs is imported from here, by the built-in jobs too."""

from engine.counters import Counters
from engine.errors import BadRecord, RunError
from engine.reading.columns import Number, Text, fold
from engine.reading.dialect import Dialect
from engine.reading.formats import JsonLines, Lines
from engine.reading.sample import Ambiguous, Fields, Sample
from engine.reading.table import Table
from engine.views.chart import Chart
from tasks.daily import DailyBatch
from tasks.follows_input import FollowsInput
from tasks.frame_job import FrameTask
from tasks.hadoop import HadoopJobTask
from tasks.options import Option, flag, whole_number
from tasks.record_job import MapReduceTask
from tasks.streaming_job import StreamingJob
from tasks.testing import run_job

# isort: split
from tasks.jobs.average_score import AverageScore
from tasks.jobs.missing_cards import MissingCards
from tasks.jobs.same_score import SameScore
from tasks.jobs.word_count import WordCount

__all__ = [
    "Ambiguous",
    "AverageScore",
    "BadRecord",
    "Chart",
    "Counters",
    "DailyBatch",
    "Dialect",
    "Fields",
    "FollowsInput",
    "FrameTask",
    "HadoopJobTask",
    "JsonLines",
    "Lines",
    "MapReduceTask",
    "MissingCards",
    "Number",
    "Option",
    "RunError",
    "SameScore",
    "Sample",
    "StreamingJob",
    "Table",
    "Text",
    "WordCount",
    "flag",
    "fold",
    "run_job",
    "whole_number",
]
