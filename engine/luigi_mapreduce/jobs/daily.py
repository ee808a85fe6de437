"""One day, or a range of days, of any job."""

import argparse
import datetime
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import luigi
from luigi.parameter import ParameterException
from luigi.task import MixinNaiveBulkComplete, flatten
from luigi.task_register import Register, TaskClassException

from luigi_mapreduce.dag import invocation
from luigi_mapreduce.dag.invocation import NewInEachInvocation
from luigi_mapreduce.errors import JobFailed
from luigi_mapreduce.jobs import command_line
from luigi_mapreduce.jobs.identity import KeepsSecrets
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.named_inputs import names_used
from luigi_mapreduce.jobs.options import Option, Paths, as_whole_values, whole_number
from luigi_mapreduce.plan import APPEND
from luigi_mapreduce.views.terminal import count, say


def _date(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise ValueError("give a date such as 2026-01-05") from None


class DailyBatch(KeepsSecrets, NewInEachInvocation, MixinNaiveBulkComplete, luigi.WrapperTask):
    """Runs a job for each day whose result is missing or stale. A failed day stops no other."""

    job = Option(str, "", "The job's name. Its own options may follow.")
    input_path = Paths("Also --input. Each day's input, with {date} or, say, {date:%%Y/%%m/%%d}.")
    output_path = Option(
        os.path.expanduser,
        "",
        "Also --output. Each day's output folder. Default: out/<Job>/{date}.",
    )
    date = Option[datetime.date | None](
        _date, None, "The day, or the first of a range. Default: yesterday."
    )
    date.positional = True  # RangeDaily gives a task its day by position.
    until = Option[datetime.date | None](_date, None, "The last day of a range.")
    days = Option[int | None](whole_number(1), None, "Run this many days, ending with --date.")
    options: Any = luigi.DictParameter(
        default={}, positional=False, description="The job's options, as JSON."
    )

    @classmethod
    def get_params(cls) -> list[tuple[str, Any]]:
        """On the command line, the options of the job that --job names are also this task's."""
        command_line.set_defaults_if_root(cls)
        own: list[tuple[str, Any]] = super().get_params()
        if cls.get_task_family() in sys.argv:
            parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
            parser.add_argument("--job", default="")
            with suppress(ParameterException):
                job = _job_class(parser.parse_known_args()[0].job)
                added = [(name, each) for name, each in job.get_params() if name not in dict(own)]
                # One that the job requires may come from --options instead.
                optional = luigi.Parameter(default="", positional=False)
                return own + [
                    (n, each if each.has_task_value(job.task_family, n) else optional)
                    for n, each in added
                ]
        return own

    @classmethod
    def from_str_params(cls, params_str: dict[str, Any]) -> Any:
        """These are whole values, whatever the command line repeats."""
        return super().from_str_params(as_whole_values(cls, params_str))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._jobs = self._make_jobs()

    def requires(self) -> list[Job]:
        """The job of each day."""
        return [] if self._only_shows else self._jobs

    def complete(self) -> bool:
        """Whether every day is."""
        return not self._only_shows and all(job.complete() for job in self._jobs)

    def run(self) -> Iterator[Any]:
        """Only a dry run or a trace is left to do here."""
        if not self._only_shows:
            return
        yield [job.clone(trace=False, trace_key="") for job in self._jobs if not job.dry_run]
        failures = []
        for job in self._jobs:
            try:
                yield from job.run()
            except JobFailed as failure:
                failures.append(str(failure))
        if failures:
            raise JobFailed("\n".join(failures))

    @property
    def _only_shows(self) -> bool:
        """A dry run or a trace is never complete, so Luigi would not accept it as a dependency."""
        return any(job.dry_run or job.trace or job.trace_key for job in self._jobs)

    def _job_options(self, parameters: dict[str, Any]) -> dict[str, Any]:
        options = {name.replace("-", "_"): value for name, value in self.options.items()}
        if unknown := sorted(options.keys() - parameters.keys()):
            raise ParameterException(f"--options: {self.job} has no option {unknown[0]}.")
        for name, value in self.param_kwargs.items():
            if not hasattr(type(self), name):
                has_default = parameters[name].has_task_value(self.job, name)
                if value != (parameters[name].task_value(self.job, name) if has_default else ""):
                    options[name] = value
        try:
            return {
                name: parameters[name].parse(x) if isinstance(x, str) else x
                for name, x in options.items()
            }
        except ValueError as error:
            raise ParameterException(f"An option of {self.job} has a bad value: {error}.") from None

    def _make_jobs(self) -> list[Job]:
        job = _job_class(self.job)
        parameters = dict(job.get_params())
        given = self.date or datetime.date.today() - datetime.timedelta(1)
        first, last = given - datetime.timedelta((self.days or 1) - 1), self.until or given
        if self.days and self.until:
            raise ParameterException("Give --days or --until, not both.")
        if last < first:
            raise ParameterException(f"--until {last} is before --date {first}.")
        dates = [first + datetime.timedelta(offset) for offset in range((last - first).days + 1)]
        options = self._job_options(parameters)
        appends = getattr(job, "write_mode", None) == APPEND
        output = self.output_path or f"out/{self.job}" + ("" if appends else "/{date}")
        if not appends and len({_fill(output, date) for date in dates}) < len(dates):
            raise ParameterException(
                "--output must hold {date}, or the days would overwrite each other."
            )
        inputs = {tuple(_fill(each, date) for each in flatten(self.input_path)) for date in dates}
        repeats_input = appends and self.input_path and len(inputs) < len(dates)
        if repeats_input and {"date", "batch_date"}.isdisjoint(names_used(job, Job)):
            raise ParameterException(
                "--input must hold {date}, or each day would append the same rows."
            )
        if job.sample and not self.input_path:
            raise ParameterException("Give --input, as in 'in/{date}'.")

        def of_day(date: datetime.date) -> dict[str, Any]:
            paths = {
                "input_path": [_fill(each, date) for each in flatten(self.input_path)],
                "output_path": _fill(output, date),
            }
            return paths | ({"date": date} if "date" in parameters else {"batch_date": str(date)})

        return [job(**options | of_day(date)) for date in dates]


@DailyBatch.event_handler(luigi.Event.DEPENDENCY_PRESENT)  # type: ignore[untyped-decorator]
def _say_up_to_date(batch: DailyBatch) -> None:
    here = invocation.current()
    kept = here.notes.expired if here else set()  # Each of these has said why it stands.
    if days := sum(job.task_id not in kept for job in batch.requires()):
        say(f"{batch.job} is up to date for {count(days, 'day')}.")


def _job_class(name: str) -> type[Job]:
    with suppress(TaskClassException):
        if issubclass(job := Register.get_task_cls(name), Job):
            return job  # type: ignore[no-any-return]
    raise ParameterException(
        f"--job {name!r}: give a job such as WordCount, or your own with its --module."
    )


def _fill(template: str, date: datetime.date) -> str:
    try:
        return template.format(date=date)
    except (KeyError, IndexError, ValueError, AttributeError):
        raise ParameterException(
            f"{template!r} may hold only {{date}}; double any other brace."
        ) from None
