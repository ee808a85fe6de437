"""Gradebooks of known marks, with extras in unknown words. Each gives those marks, or stops."""

import random
import re
import shlex
from collections import defaultdict
from statistics import fmean, median, stdev

import pytest
from reading_kit import read_at

from tasks import AverageScore, RunError

SUBJECTS = ["Math", "English", "Physics", "History", "语文", "化学"]
STATISTICS = {
    "sum": sum,
    "mean": lambda marks: round(fmean(marks), 2),
    "highest": max,
    "lowest": min,
    "median": median,
    "spread": lambda marks: round(stdev(marks), 1),
}


class Gradebook:
    """`marks` are each student's, and `rows` what the file holds."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.used = set()
        self.names = [self.word() for _ in range(chance.choice([4, 6, 12, 30]))]
        count, top = chance.randint(1, 4), chance.choice([20, 100, 150])
        self.marks = {
            name: [chance.randint(top // 4, top) for _ in range(count)] for name in self.names
        }
        self.subjects = (
            chance.sample(SUBJECTS, count)
            if chance.random() < 0.6
            else [self.word() for _ in range(count)]
        )
        self.name_heading = chance.choice(["Name", "姓名", self.word()])
        columns = [
            (heading, [marks[at] for marks in self.marks.values()])
            for at, heading in enumerate(self.subjects)
        ]
        self.summed = {*self.subjects}
        for make in chance.sample(
            [self.full_marks, self.total, self.mean, self.rank, self.term], chance.randint(0, 3)
        ):
            columns.append((self.word(), make(top)))
        before = [
            (self.word(), make()) for make in (self.row_numbers, self.ids) if chance.random() < 0.3
        ]
        self.columns = [*before, (self.name_heading, self.names), *columns]
        self.rows = [[heading for heading, _ in self.columns], *self.body()]
        if chance.random() < 0.3:
            self.rows.insert(0, [f"{self.word()} {chance.randint(1, 9)}"])
        separator = chance.choice(",;\t")
        self.text = "".join(separator.join(map(str, row)) + "\n" for row in self.rows)

    def word(self):
        syllables = (self.chance.choice("bdgkvzx") + self.chance.choice("aeiou") for _ in range(3))
        word = "".join(syllables).title()
        return self.word() if word in self.used else self.used.add(word) or word

    def full_marks(self, top):
        return [top] * len(self.names)

    def total(self, top):
        return [sum(marks) for marks in self.marks.values()]

    def mean(self, top):
        return [round(fmean(marks), 1) for marks in self.marks.values()]

    def rank(self, top):
        totals = self.total(top)
        return [1 + sum(other > total for other in totals) for total in totals]

    def term(self, top):
        return [self.chance.choice([202301, 202302]) for _ in self.names]

    def row_numbers(self):
        return list(range(1, len(self.names) + 1))

    def ids(self):
        return self.chance.sample(range(2024000, 2024999), len(self.names))

    def body(self):
        """The students, in one group or two, each with the same footers."""
        chance, size = self.chance, len(self.names)
        kinds = chance.sample(["sum", "mean"], chance.randint(0, 2))
        kinds += chance.sample(
            ["highest", "lowest", "median", "spread"], chance.randint(0, 2) if kinds else 0
        )
        labels = {kind: self.word() for kind in chance.sample(kinds, len(kinds))}
        for group in (
            [range(size)]
            if size < 12 or chance.random() < 0.7
            else [range(size // 2), range(size // 2, size)]
        ):
            yield from ([cells[at] for _, cells in self.columns] for at in group)
            for kind, label in labels.items():
                yield [
                    STATISTICS[kind]([cells[at] for at in group])
                    if heading in self.summed
                    else label * (cells is self.names)
                    for heading, cells in self.columns
                ]

    def read(self, **options):
        found = read_at(1 << 20, AverageScore(**options).input_format, self.text)
        assert not found.rejected
        marks = defaultdict(list)
        for name, score, *_ in found.rows:
            marks[name].append(score)
        return marks

    def answer(self, stop):
        """The flag that a teacher would give: one that is offered, or else the true columns."""
        if either := re.search(r"--skip-names ('.*?')", stop):
            (label,) = shlex.split(either[1])
            return "keep_names" if label in self.names else "skip_names", label
        if offered := re.search(r"--score-column ('.*?')", stop):
            return "score_column", shlex.split(offered[1])[0]
        if "--name-column N" in stop:
            return "name_column", self.name_heading
        assert "--score-column HEADING" in stop, stop
        return "score_column", ",".join(self.subjects)


def stops_before_the_right_result(seed):
    book, options = Gradebook(seed), {}
    for stops in range(12):
        try:
            assert book.read(**options) == book.marks, f"seed {seed}, {options}\n{book.text}"
            return stops
        except RunError as stop:
            flag, value = book.answer(str(stop))
            options[flag] = (
                f"{options[flag]},{value}" if flag in options and "names" in flag else value
            )
    raise AssertionError(f"seed {seed}: the advice leads nowhere: {options}\n{book.text}")


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_a_gradebook_gives_its_marks_at_once_or_by_the_advice(first):
    stops = [stops_before_the_right_result(seed) for seed in range(first, first + 100)]
    assert stops.count(0) >= 40
