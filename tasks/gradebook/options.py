"""The options that the two score jobs share."""

from luigi_mapreduce import Counters, Option, RunError, flag
from tasks.gradebook.choices import Choices


class ScoreOptions:
    """What a user can say of a score sheet."""

    name_column = Option(
        str, "", "The names' column, by heading or position from 1. Several are joined."
    )
    course_column = Option(str, "", "The courses' column, given as --name-column is.")
    score_column = Option(
        str, "", "The scores' columns, by heading, position from 1 or range, as in 2,4-8."
    )
    keep_names = Option(
        str, "", "Names of students whose rows look like footers or titles, separated by commas."
    )
    skip_names = Option(str, "", "Labels of rows that are no students, separated by commas.")
    labelled_footers = flag("Take a row for a footer only if it has a known label, such as Total.")
    keep_totals = flag("Read every row as a student, even one that looks like a footer.")

    def choices(self, *roles: str) -> Choices:
        """`roles` are in the order of a file with no header. Any but these three is a heading."""
        chosen = {
            "name": self.name_column,
            "course": self.course_column,
            "score": self.score_column,
        }
        columns = {role: chosen.get(role, role) for role in roles}
        return Choices(
            columns, self.keep_totals, self.keep_names, self.skip_names, self.labelled_footers
        )

    def notes(self, counters: Counters) -> list[str]:
        """Fail if the input has no score, since an empty result would pass for a success."""
        has_input = counters["File Input Format Counters", "Bytes Read"]
        if has_input and not counters["Map-Reduce Framework", "Map input records"]:
            raise RunError(
                "The input has no score at all. "
                "Check that it has the scores, and give --score-column."
            )
        return []
