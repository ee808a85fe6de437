"""What a run would do, found without writing anything."""

from itertools import islice

from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.storage.record import STAGES


def dry_run(runner: LocalRunner) -> dict[str, str]:
    """Return what each stage would do, as far as the stored work shows that."""
    outlook = dict.fromkeys(STAGES, "would run for each partition whose input changes")
    outlook["merge"] = "would run"
    outlook["split"] = "would be reused"
    for source in runner.inputs.each:
        if not runner.is_done(source.task):
            outlook["split"] = "would run"
            source.plan_without_writing()
    for tasks in islice(runner.stages(), 1, None):
        for stage in {task.stage for task in tasks}:
            done = [runner.is_done(task) for task in tasks if task.stage == stage]
            outlook[stage] = f"would run {done.count(False)} of {len(done)}"
            if any(done):
                outlook[stage] += f", and reuse {sum(done)}"
        if not all(map(runner.is_done, tasks)):
            break
    return outlook
