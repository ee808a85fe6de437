"""Advice that names an option as the command in hand takes it.

Messages name a job's options as flags, such as `--encoding`. Those belong to the root task. For any
other task Luigi has `--Job-encoding`, which counts unless the job is made with a value.
"""

import re
from collections.abc import Mapping
from typing import Any

from luigi.task_register import TaskClassException

from luigi_mapreduce.dag import luigi_compat

# What is in quotes is the user's own text.
QUOTE_OR_FLAG = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|(?<![\w/-])--([a-z]+(?:-[a-z]+)*)""")
PATHS = {"input": "input_path", "output": "output_path"}


def for_this_command(message: str, family: str, options: Mapping[str, str]) -> str:
    """Return a message about a job, with flags that reach it. `options` are its JobSpec's."""
    typed = luigi_compat.typed_arguments()
    root = typed.get("root_task")
    if not root or family in (root, typed.get("job")):  # DailyBatch takes its job's flags.
        return message
    try:
        own = luigi_compat.parameters_of(family)
        of_root = luigi_compat.parameters_of(root)
    except TaskClassException:
        return message
    in_doubt = {}

    def reworded(match: re.Match[str]) -> str:
        name = PATHS.get(match[1]) or (match[1] or "").replace("-", "_")
        if name not in own:
            return match[0]
        is_from_code = name in PATHS.values() or _is_given(own[name], family, name, options)
        spelling = name if is_from_code else f"--{family}-{match[1]}"
        if name not in of_root:
            return spelling
        in_doubt[match[0]] = spelling
        return match[0]

    lines = [QUOTE_OR_FLAG.sub(reworded, message)]
    for flag, spelling in in_doubt.items():
        lines.append(f"If {root} does not pass {flag} on to {family}, give that job {spelling}.")
    return "\n".join(lines)


def _is_given(parameter: Any, family: str, name: str, options: Mapping[str, str]) -> bool:
    """Return True if the job has another value than Luigi would find for it."""
    if not parameter.has_task_value(family, name):
        return True
    found = parameter.serialize(parameter.task_value(family, name))
    return bool(options.get(name, found) != found)
