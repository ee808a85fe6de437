"""What tells a job from others of its class, and which of its parameters may be shown."""

import datetime
import logging
import os
import re
from pathlib import Path
from typing import Any

from luigi.configuration import get_config
from luigi.date_interval import DateInterval
from luigi.parameter import ParameterVisibility

from luigi_mapreduce.dag import invocation
from luigi_mapreduce.dag.invocation import Invocation, Root
from luigi_mapreduce.dag.kind import RUN_OPTIONS, common_options, marks_of
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs.options import Option
from luigi_mapreduce.redaction import recorded_option, redact, redact_option

LONGEST_FOLDER_WORDS = 40


class KeepsSecrets:
    """Leaves secrets out of a task's id and its `repr`, which Luigi logs and shows."""

    def to_str_params(
        self, only_significant: bool = False, only_public: bool = False
    ) -> dict[str, str]:
        """Luigi makes the id of the significant parameters. An assistant is sent all, whole."""
        texts: dict[str, str] = super().to_str_params(only_significant, only_public)  # type: ignore[misc]
        if not only_significant:
            return texts
        return {name: recorded_option(name, text) for name, text in texts.items()}

    def __repr__(self: Any) -> str:
        shown = (
            f"{name}={redact_option(name, parameter.serialize(self.param_kwargs[name]))}"
            for name, parameter in self.get_params()
            if parameter.significant and parameter.visibility == ParameterVisibility.PUBLIC
        )
        return f"{self.get_task_family()}({', '.join(shown)})"


def _log_without_secrets(record: logging.LogRecord) -> bool:
    """Luigi's summary of a build prints the parameters of a group of tasks by itself."""
    message = record.getMessage()
    if redact(message) != message:
        record.msg, record.args = redact(message), ()
    return True


logging.getLogger("luigi-interface").addFilter(_log_without_secrets)


def given_parameters(job: Any) -> dict[str, str]:
    """Return the significant parameters that are not at their defaults, as text."""
    marks = marks_of(job)
    if marks.given_parameters is None:
        left_out = _run_options(job)
        marks.given_parameters = {
            name: parameter.serialize(getattr(job, name))
            for name, parameter in job.get_params()
            if parameter.significant and name not in left_out and not _is_default(job, name)
        }
    return marks.given_parameters


def shown_parameters(job: Any) -> dict[str, str]:
    """Return the given parameters, less any that may be a secret."""
    given = given_parameters(job)
    return {name: redact_option(name, text) for name, text in given.items() if _is_shown(job, name)}


def options(job: Any) -> dict[str, str]:
    """Return the parameters that the result depends on. A secret stands as its hash."""
    paths = {"input_path", "output_path"}.intersection(common_options(type(job)))
    left_out = _run_options(job) | paths
    found = {}
    for name, parameter in job.get_params():
        if name not in left_out:
            text = parameter.serialize(getattr(job, name))
            found[name] = recorded_option(name, text)
            if text and not _is_shown(job, name):
                found[name] = digest(os.fsencode(text))
    return found


def dates(job: Any) -> dict[str, str]:
    """Return the job's date and time parameters as text, or else its day in a DailyBatch."""
    run_options = _run_options(job)
    found = {
        name: parameter.serialize(getattr(job, name))
        for name, parameter in sorted(job.get_params())
        if parameter.significant and name not in run_options and is_date(getattr(job, name))
    }
    if not found and "batch_date" in run_options and job.batch_date:
        return {"date": str(job.batch_date)}
    return found


def is_date(value: object) -> bool:
    """Return True for a date, a time or an interval of dates."""
    return isinstance(value, datetime.date | datetime.time | DateInterval)


def digest_of(job: Any) -> str:
    """Return a hash of the given parameters."""
    return digest(repr(given_parameters(job)))


def is_root(job: Any) -> bool:
    """Return True if the command line names this very job."""
    root = _root(job)
    # The root has no identity yet while it is being made.
    return root.family == job.task_family and root.identity in ("", digest_of(job))


def folder_name(job: Any) -> str:
    """Return the name of the job's default folder in `out/`.

    The root task has the plain name of its class. If the root is of another class, the job with
    all its defaults has that name.
    """
    family = str(job.task_family)
    if is_root(job) or not (given_parameters(job) or _root(job).family == family):
        return family
    values = (os.path.basename(text.rstrip("/")) for text in shown_parameters(job).values())
    words = re.sub(r"\W+", "-", "-".join(values))[:LONGEST_FOLDER_WORDS].strip("-")
    ending = digest_of(job)[:10]
    if shown_parameters(job) != given_parameters(job):
        # An earlier release may have put a word in the name that is now held to be a secret.
        for folder in Path("out").glob(f"{family}-*{ending}"):
            return folder.name
    return "-".join(filter(None, [family, words, ending]))


def _root(job: Any) -> Root:
    here = invocation.of_task(job)
    return here.root if here else Invocation.typed_root


def _run_options(job: Any) -> set[str]:
    return set(RUN_OPTIONS).intersection(common_options(type(job)))


def _is_default(job: Any, name: str) -> bool:
    """A date is never at its default, or tomorrow's "today" would take this day's folder."""
    parameter, value = getattr(type(job), name), getattr(job, name)
    family = job.get_task_family()
    if is_date(value):
        return False
    return bool(
        parameter.has_task_value(family, name) and parameter.task_value(family, name) == value
    )


def _is_shown(job: Any, name: str) -> bool:
    parameter = getattr(type(job), name)
    if parameter.visibility != ParameterVisibility.PUBLIC or not parameter.significant:
        return False
    if get_config().has_option(job.task_family, name) and name not in common_options(type(job)):
        return False
    # Text that the user did not give came from a default, and perhaps from a variable.
    is_own_text = not isinstance(parameter, Option) and isinstance(getattr(job, name), str)
    return not is_own_text or name in given_parameters(job)
