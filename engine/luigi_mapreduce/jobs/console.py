"""The `luigi-mapreduce` command, which looks at a pipeline and tidies after it."""

import argparse
import os
import sys
from pathlib import Path

from luigi.cmdline_parser import CmdlineParser
from luigi.parameter import ParameterException
from luigi.task_register import TaskClassException

from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.jobs import cleaning, forecast
from luigi_mapreduce.views.terminal import printable


def main() -> None:
    """Run the command in `sys.argv`, and exit with 1 if it fails."""
    try:
        if sys.argv[1:2] == ["plan"]:
            has_succeeded = _plan(sys.argv[2:])
        else:
            given = _parser().parse_args()
            options = cleaning.CleanOptions(given.older_than, given.memoized, given.dry_run)
            has_succeeded = cleaning.clean(given.folder, options)
    except RunError as error:
        sys.exit(printable(explain(error)))
    except (ModuleNotFoundError, ParameterException, TaskClassException) as error:
        sys.exit(printable(str(error)))
    sys.exit(0 if has_succeeded else 1)


def _plan(arguments: list[str]) -> bool:
    # The tasks must be made just as under `python -m luigi`, and some look at the command line.
    sys.argv[:] = ["luigi", *arguments]
    sys.path.insert(0, os.getcwd())
    with CmdlineParser.global_instance(arguments) as parser:
        return forecast.show_plan(parser.get_task_obj())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("luigi-mapreduce")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser(
        "plan", help="show what would run and why; it takes the arguments of the luigi command"
    )
    clean = commands.add_parser(
        "clean", help="free the disk that work files take", allow_abbrev=False
    )
    clean.add_argument(
        "folder", nargs="?", type=Path, default=Path(), help="where to look (default: here)"
    )
    clean.add_argument(
        "--older-than",
        type=_duration,
        default=0,
        metavar="TIME",
        help="only jobs that have not run for this long, as in 12h or 7d",
    )
    clean.add_argument("--memoized", action="store_true", help="delete memoized answers too")
    clean.add_argument("--dry-run", action="store_true", help="show the sizes, and delete nothing")
    return parser


def _duration(text: str) -> float:
    try:
        return cleaning.duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
