"""PageRank, with one job for each turn, until the ranks have settled.

PYTHONPATH=examples luigi --module page_rank PageRank --local-scheduler \
  --links examples/data/links.txt
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import luigi
import polars as pl

from luigi_mapreduce import FollowsInput, MapReduceTask

DAMPING = 0.85


class Graph(MapReduceTask):
    """`source target` in. Each page out, with a rank of 1 and the pages that it links to."""

    columns = ("page", "rank", "targets")

    def mapper(self, line: str) -> Iterator[tuple[str, str]]:
        source, target = line.split()
        yield source, target
        yield target, ""

    def reducer(self, page: str, targets: Iterator[str]) -> Iterator[tuple[str, float, str]]:
        # A page with no links keeps its rank, as if it linked to itself.
        yield page, 1.0, " ".join(sorted(set(targets) - {""})) or page


class Turn(MapReduceTask):
    """Each page shares its rank among the pages that it links to."""

    links = luigi.Parameter()
    turn = luigi.IntParameter()

    columns = Graph.columns

    def requires(self) -> Any:
        if self.turn == 1:
            return self.clone(Graph, input_path=self.links)
        return self.clone(turn=self.turn - 1)

    def mapper(self, page: str, rank: float, targets: str) -> Iterator[tuple[str, Any]]:
        yield page, (0.0, targets)
        pages = targets.split()
        for target in pages:
            yield target, (rank / len(pages), "")

    def reducer(self, page: str, values: Iterator[Any]) -> Iterator[tuple[str, float, str]]:
        received, targets = 0.0, ""
        for share, own_targets in values:
            received += share
            targets += own_targets
        yield page, 1 - DAMPING + DAMPING * received, targets


class PageRank(FollowsInput, luigi.Task):
    """Writes `page, rank`, highest first. The ranks average 1."""

    links = luigi.Parameter()
    tolerance = luigi.FloatParameter(default=0.01)

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget("out/page-rank.tsv")

    def run(self) -> Iterator[Turn]:
        for turn in count(1):
            job = self.clone(Turn, turn=turn)
            yield job
            ranks = job.read_result()
            both = ranks.join(job.requires().read_result(), on="page", suffix="_before")
            change = (pl.col("rank") - pl.col("rank_before")).abs().max()
            if (both.select(change).collect().item() or 0) <= self.tolerance:
                break
        best = ranks.select("page", "rank").sort("rank", "page", descending=[True, False])
        with self.output().open("w") as file:
            file.write(best.collect().write_csv(separator="\t", include_header=False))
