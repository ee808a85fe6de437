"""Freshness for the ordinary Luigi tasks of a pipeline."""

import os
from typing import Any

from luigi.task import flatten


class FollowsInput:
    """Put before `luigi.Task` among a task's bases, it reruns the task when a local input is newer than its output.

    Luigi takes any existing output as done, so a change upstream would stop at such a task.
    """

    def complete(self: Any) -> bool:
        outputs = flatten(self.output())
        if not all(task.complete() for task in self.deps()) or not all(target.exists() for target in outputs):
            return False
        newest_input = max((os.stat(target.path).st_ctime_ns for target in flatten(self.input())), default=0)
        return bool(outputs) and all(os.stat(target.path).st_ctime_ns >= newest_input for target in outputs)
