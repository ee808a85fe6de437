"""The rows of the wide suite."""

import shlex
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks.report import Target
from benchmarks.wide import datasets
from benchmarks.wide.datasets import EVENTS, GROUPS, LINE_ITEMS, THREE_LINES, Dataset

HERE = Path(__file__).parent
MAPPER, REDUCER = (
    shlex.join([sys.executable, str(HERE / "highest_reading.py"), role])
    for role in ("map", "reduce")
)
SCRIPT = HERE / "next_word.py"
RECORD_JOBS, FRAME_JOBS = "benchmarks.wide.record_jobs", "benchmarks.wide.frame_jobs"


class Workload(NamedTuple):
    name: str
    title: str
    module: str
    job: str
    dataset: Dataset
    files: str
    """A glob within the dataset."""
    peers: tuple[str, ...]
    """The first is the usual one, for which the target is set."""
    target: Target | None = None
    flags: tuple[str, ...] = ()
    rerun_after: Literal["", "nothing", "append", "edit"] = ""
    """If set, our second command is timed, after this change. The peer does all the work again."""
    is_ordered: bool = False
    """Whether the peer's rows must come in the same order as ours."""


def _record(name: str, title: str, job: str, dataset: Dataset, files: str = "*") -> Workload:
    peers = ("pool", "loop", "pyspark")
    return Workload(name, title, RECORD_JOBS, job, dataset, files, peers, Target(1.6))


def _frame(name: str, title: str, job: str, dataset: Dataset, files: str) -> Workload:
    return Workload(name, title, FRAME_JOBS, job, dataset, files, ("duckdb", "polars"), Target(3))


def _against(workload: Workload, *peers: str, target: Target | None = None) -> Workload:
    return workload._replace(peers=peers, target=target)


JSON = _record("json", "sum 3 million JSON lines", "SpendingByUser", EVENTS, "all.jsonl")
SMALL_FILES = _record("small-files", "sum 5,000 JSON files", JSON.job, EVENTS, "small-*")
ONE_GZIP = _record("json-one-gz", "sum one gzip file", JSON.job, EVENTS, "all.jsonl.gz")
PAGE_RANK = _record("pagerank", "five turns on 100,000 pages", "PageRank", datasets.LINKS)
SORT = _record("sort", "sort 200 MB of lines", "SortLines", datasets.RANDOM_LINES)
TINY = _against(_record("tiny", "one job on three lines", "OneJob", THREE_LINES), "loop", "pyspark")
TINY_20 = _record("tiny-20", "a chain of 20 such jobs", "TwentyJobs", THREE_LINES)

RECORD_ROWS = (
    JSON,
    _record("json-gz", "sum 16 gzip files", JSON.job, EVENTS, "part-*"),
    SMALL_FILES,
    _record("csv", "sum 2 million rows of CSV", "RevenueByItem", datasets.SHOP, "orders.csv"),
    _record("parquet", "sum 2 of 30 Parquet columns", "SalesByShop", datasets.THIRTY_COLUMNS),
    _record("index", "index 10 million words", "DocumentsByWord", datasets.TEXTS),
    _record("join", "join 2 million orders to customers", "NamedOrders", datasets.SHOP),
    _record("tuples", "means under 200,000 tuple keys", "DailyMeans", datasets.READINGS),
    _record("dataclass", "a million dataclass values", "LastPurchase", EVENTS, "all.jsonl"),
    _record("dict", "a million dict values", "LastPurchaseOfDicts", EVENTS, "all.jsonl"),
    _record("filter", "filter 5 million lines", "WarmReadings", datasets.READINGS),
)
FRAME_ROWS = (
    _frame("means", "means of 30 million rows", "Means", GROUPS, "*.parquet"),
    _frame("many-means", "300,000 means from CSV", "MeansOfText", GROUPS, "half.csv"),
    _frame("median", "median and deviation", "MedianAndDeviation", GROUPS, "*.parquet"),
    _frame("distinct", "count distinct", "CountDistinct", GROUPS, "*.parquet"),
    _frame("top-two", "top two of 300,000 keys", "TopTwo", GROUPS, "*.parquet"),
    _frame("six-keys", "6 million rows under six keys", "SixKeys", GROUPS, "[01].parquet"),
    _frame("q1", "TPC-H Q1 on 30 million rows", "PricingSummary", LINE_ITEMS, "items-*"),
    _frame("big-join", "join two large tables", "ReturnsWithCustomers", LINE_ITEMS, "*"),
    _frame("partitioned", "write 100 folders", "IntoFolders", GROUPS, "[01].parquet"),
)
OTHER_ROWS = (
    _against(ONE_GZIP, "loop", "pyspark"),
    _against(PAGE_RANK, "loop", "pyspark", target=Target(3)),
    _against(SORT, "shell", "loop", "pyspark", target=Target(2.5))._replace(is_ordered=True),
    Workload(
        "streaming",
        "Streaming programs on 5 million lines",
        "tasks",
        "StreamingJob",
        datasets.READINGS,
        "*",
        ("shell",),
        flags=("--mapper", MAPPER, "--reducer", REDUCER),
    ),
    Workload(
        "mrjob",
        "an mrjob script of two steps",
        "tasks",
        "MrJob",
        datasets.TEXTS,
        "0[01]*",
        ("mrjob",),
        Target(2.5, faster=True),
        flags=("--script", str(SCRIPT)),
    ),
    TINY,
    _against(TINY_20, "one-job", "loop", target=Target(3)),
)
RERUN_ROWS = (
    _against(TINY, "loop")._replace(
        name="no-op", title="rerun one job with nothing to do", rerun_after="nothing"
    ),
    _against(TINY_20, "loop")._replace(
        name="no-op-20", title="rerun 20 jobs with nothing to do", rerun_after="nothing"
    ),
    _against(SMALL_FILES, "pool")._replace(
        name="no-op-files", title="rerun on 5,000 unchanged files", rerun_after="nothing"
    ),
    _against(JSON, "duckdb")._replace(
        name="append", title="rerun after the JSON grows by 1%", rerun_after="append"
    ),
    _against(JSON, "duckdb")._replace(
        name="edit", title="rerun after an edit to the reducer", rerun_after="edit"
    ),
)
ALL = {each.name: each for each in (*RECORD_ROWS, *FRAME_ROWS, *OTHER_ROWS, *RERUN_ROWS)}
