"""What a run would do, found without writing anything."""

from collections.abc import Iterator

from luigi_mapreduce.run import Run
from luigi_mapreduce.stages import split
from luigi_mapreduce.stages.graph import Graph
from luigi_mapreduce.views.terminal import aligned


def foretell(run: Run) -> Iterator[str]:
    graph = Graph(run)
    is_split = split.is_done(run)
    if not is_split:
        graph.plan = split.make_plan(run, lambda _: None, keep_copies=False)

    def outlook(targets: list[str]) -> str:
        reused = sum(map(run.store.holds, targets))
        return f"would run {len(targets) - reused} of {len(targets)}" + (f", and reuse {reused}" if reused else "")

    rows = [["split", "would be reused" if is_split else "would run"], ["map", outlook(graph.maps)]]
    if all(map(run.store.holds, graph.maps)):
        rows += [["shuffle", outlook(graph.shuffles)], ["reduce", outlook(graph.reduces)]]
    else:
        rows += [[stage, "would run for each partition whose input changes"] for stage in ("shuffle", "reduce")]
    yield from aligned([*rows, ["merge", "would run"]])
