"""What a run would do, found without writing anything."""

from luigi_mapreduce.stages import split
from luigi_mapreduce.stages.pipeline import Pipeline
from luigi_mapreduce.storage.record import STAGES
from luigi_mapreduce.views.terminal import aligned


def dry_run(pipeline: Pipeline) -> list[str]:
    """A line for each stage, as far as the stored work shows what it would do."""
    outlook = dict.fromkeys(STAGES, "would run for each partition whose input changes") | {
        "merge": "would run"
    }
    rounds = pipeline.rounds()
    (first,) = next(rounds)
    outlook["split"] = "would be reused"
    if not pipeline.is_done(first):
        outlook["split"] = "would run"
        pipeline.plan = split.make_plan(
            pipeline.inputs, pipeline.split_options, pipeline.store, lambda _: None, False
        )
    for steps in rounds:
        for stage in {step.stage for step in steps}:
            done = [pipeline.is_done(step) for step in steps if step.stage == stage]
            reused = f", and reuse {sum(done)}" if any(done) else ""
            outlook[stage] = f"would run {done.count(False)} of {len(done)}{reused}"
        if not all(map(pipeline.is_done, steps)):
            break
    return aligned(list(outlook.items()))
