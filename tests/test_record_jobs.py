"""Jobs of one's own, written as generators."""

import dataclasses
import datetime
import enum
import math
import os
import random
import threading
import uuid
from collections import Counter, defaultdict, namedtuple
from decimal import Decimal
from pathlib import Path

import luigi
import numpy as np
import oracles
import pytest
from harness import build, counters, result, write
from hypothesis import given, settings
from hypothesis import strategies as st

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.kernels.base import ReduceContext
from luigi_mapreduce.kernels.core import keys
from luigi_mapreduce.kernels.record.projection import columns_read
from luigi_mapreduce.plan import Source
from tasks import BadRecord, JsonLines, MapReduceTask, RunError, Table, run_job

scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(max_size=3)
    | st.binary(max_size=3)
)
any_key = st.recursive(
    scalars | st.sampled_from([1, 1.0, True, "1"]),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
)
any_value = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(any_key, inner),
    max_leaves=5,
)


def job(options=None, **members):
    return type("Own", (MapReduceTask,), {"__module__": __name__, **members})(**options or {})


def by_word(self, line):
    word, number = line.split()
    yield word, int(number)


def total(self, key, values):
    yield key, sum(values)


def mean(self, key, values):
    values = list(values)
    yield key, sum(values) / len(values)


def listed(self, key, values):
    yield key, list(values)


@given(st.lists(st.tuples(any_key, any_value), max_size=12), st.integers(1, 30), st.integers(1, 4))
def test_keys_and_values_come_back_as_they_were_and_in_input_order(pairs, split_size, partitions):
    own = job(
        {"split_size": split_size, "partitions": partitions},
        mapper=lambda self, line: [pairs[int(line)]],
        reducer=listed,
    )
    rows = run_job(own, map(str, range(len(pairs)))).rows

    def identity(key):
        return (
            repr(key).replace("-0.0,", "0.0,").replace("-0.0)", "0.0)")
            if key != 0
            else type(key).__name__
        )

    expected = oracles.grouped((identity(key), repr(value)) for key, value in pairs)
    assert sorted((identity(key), list(map(repr, values))) for key, values in rows) == expected


numbers = (
    st.integers()
    | st.floats(allow_nan=False)
    | st.integers(-3, 3).map(lambda n: 2**70 + n)
    | st.just(-(10**400))
)


@settings(max_examples=300)
@given(
    st.one_of(
        st.lists(kind)
        for kind in (
            numbers,
            st.text(),
            st.binary(),
            st.lists(st.text("a\0"), max_size=3).map(tuple),
        )
    )
)
def test_keys_sort_as_python_sorts_them(some):
    assert sorted(some, key=keys.encode) == sorted(some)


def test_one_and_one_point_zero_and_true_are_three_keys():
    own = job(
        {"partitions": 3},
        mapper=lambda self, line: [(1, 1), (1.0, 1), (True, 1), (math.nan, 1)],
        reducer=total,
    )
    assert run_job(own, ["a", "b"]).text == "True\t2\n1\t2\n1.0\t2\nnan\t2\n"


def test_a_list_is_taken_as_it_was_when_it_was_yielded():
    def mapper(self, line):
        so_far = []
        for word in line.split():
            so_far.append(word)
            yield "k", so_far

    assert run_job(job(mapper=mapper, reducer=listed), ["a b"]).rows == [("k", [["a"], ["a", "b"]])]


@pytest.mark.parametrize(
    ("yielded", "complaint"),
    [
        ("ab", "(key, value) pairs"),
        (("a", 1, 2), "(key, value) pairs"),
        ((["a"], 1), "is a list"),
        (({1}, 1), "is a set"),
        (("a", [threading.Lock()]), "cannot be pickled"),
    ],
)
def test_a_wrong_yield_names_the_method_and_the_record(yielded, complaint):
    own = job(mapper=lambda self, line: [yielded if line == "odd" else ("a", 1)], reducer=listed)
    with pytest.raises(RunError, match=r"mapper failed on .*input\.txt:2: 'odd'") as raised:
        run_job(own, ["fine", "odd"])
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [(None, "It must yield rows"), (("a", object()), "An instance of object has no text")],
)
def test_a_wrong_yield_of_the_reducer_names_the_key(row, complaint):
    with pytest.raises(RunError, match=f"reducer failed on key 'a'\n{complaint}"):
        run_job(job(mapper=by_word, reducer=lambda self, key, values: [row]), ["a 1"])


@pytest.mark.parametrize("returned", [("a", 1), ("a", (1, 2)), "text", {"a": 1}, 5])
def test_a_row_that_is_returned_is_not_taken_apart(returned):
    with pytest.raises(RunError, match="Write yield in place of return"):
        run_job(job(mapper=by_word, reducer=lambda self, key, values: returned), ["a 1"])


def test_an_error_in_the_mapper_has_its_traceback_and_its_record():
    with pytest.raises(RunError, match=r"(?s)input\.txt:2: 'a x'.*in by_word.*ValueError"):
        run_job(job({"split_size": 4}, mapper=by_word, reducer=total), ["a 1", "a x"])


def test_a_rejected_record_leaves_none_of_its_pairs():
    def mapper(self, line):
        yield "seen", 1
        if line == "bad":
            raise BadRecord("no good")

    write("in", "fine\nbad\nfine\n")
    assert build(
        job(
            {"input_path": "in", "output_path": "out", "max_bad_records": 1},
            mapper=mapper,
            reducer=total,
        )
    )
    assert result() == "seen\t2\n"
    assert Path("out/rejected.tsv").read_text() == "in\t2\tno good\tbad\n"


def test_rows_come_in_the_order_of_the_keys_that_made_them():
    def swap(self, key, values):
        yield sum(values), key

    for partitions in (1, 4):
        own = job({"partitions": partitions}, mapper=by_word, reducer=swap)
        assert run_job(own, ["c 10", "b 9", "a 10", "d 100"]).text == "10\ta\n9\tb\n10\tc\n100\td\n"


def test_fields_are_flattened_and_escaped():
    row = ("a\tb", ("c\nd", [1.5, None], b"e", {"f": (1,)}, Decimal("0.50")))
    assert (
        run_job(job(mapper=lambda self, line: [row]), ["x"]).text
        == 'a\\tb\tc\\nd\t1.5\t\te\t{"f": [1]}\t0.50\n'
    )


def test_a_map_only_job_keeps_input_order_under_one_key():
    own = job(
        {"split_size": 3, "partitions": 2},
        mapper=lambda self, line: [(None, line)] * (line != "skip"),
    )
    assert run_job(own, ["z", "skip", "a", "m"]).text == "z\na\nm\n"


def test_values_can_be_asked_for_sorted():
    own = job({"split_size": 4}, mapper=by_word, reducer=listed, sort_values=True)
    assert run_job(own, ["a 10", "a 9", "b 1", "a -1"]).rows == [("a", [-1, 9, 10]), ("b", [1])]


def test_json_lines():
    own = job(
        input_format=JsonLines(),
        mapper=lambda self, event: [(event["user"], event["n"])],
        reducer=total,
    )
    assert run_job(own, ['{"user": "a", "n": 1}', "", '{"user": "a", "n": 2}']).rows == [("a", 3)]


@pytest.mark.parametrize("lines", [["a 1", "a 2", "a 6"], {"one": ["a 100"] * 3, "two": ["a 0"]}])
def test_an_average_of_averages_is_stopped(lines):
    with pytest.raises(
        RunError, match=r"(?s)key 'a'.*without it: \[\('a', (3|75)\.0\)\].*with it: "
    ):
        run_job(job(mapper=by_word, combiner=mean, reducer=mean), lines)


def test_a_count_reused_as_its_combiner_is_stopped():
    def count(self, key, values):
        yield key, len(list(values))

    with pytest.raises(RunError, match="combiner changes the answer"):
        run_job(
            job(mapper=by_word, combiner=count, reducer=count),
            [f"k{n % 500} 1" for n in range(2000)],
        )


def test_float_rounding_is_no_difference():
    own = job(mapper=lambda self, line: [("a", float(line))], combiner=total, reducer=total)
    assert run_job(own, ["0.1", "0.2", "0.3"]).rows == [("a", pytest.approx(0.6))]


def test_a_job_that_is_random_on_purpose_can_opt_out():
    def any_one(self, key, values):
        yield key, random.choice(list(values))

    own = job(mapper=by_word, combiner=any_one, reducer=any_one, check_combiner=False)
    assert [key for key, _ in run_job(own, [f"a {n}" for n in range(50)]).rows] == ["a"]


class Log(luigi.Task):
    def output(self):
        return luigi.LocalTarget("log.txt")

    def run(self):
        write("log.txt", "a b\nb c\n")


class Ported(MapReduceTask):
    """As written for luigi.contrib.hadoop.JobTask, but for the base class."""

    weight = luigi.IntParameter()
    n_reduce_tasks = 1

    def requires(self):
        return Log()

    def output(self):
        return luigi.LocalTarget(f"counts/{self.weight}.tsv")

    def init_local(self):
        self.ignored = {"c"}

    def init_mapper(self):
        self.lines = 0

    def reader(self, input_stream):
        for line in input_stream:
            yield line.split()

    def mapper(self, first, second):
        self.lines += 1
        self.incr_counter("Mine", "Lines", 1)
        yield from ((word, self.weight) for word in (first, second) if word not in self.ignored)

    def final_mapper(self):
        yield "lines", self.lines

    def init_reducer(self):
        self.rank = 0

    def reducer(self, key, values):
        self.rank += 1
        yield key, sum(values), self.rank

    def final_reducer(self):
        yield "~keys", self.rank


def test_a_job_task_moves_over_by_its_base_class():
    assert build(Ported(10))
    assert Path("counts/10.tsv").read_text() == "a\t10\t1\nb\t20\t2\nlines\t2\t3\n~keys\t3\n"
    assert counters("counts/_10.tsv.run")["Lines"] == 2
    assert Ported(10).complete()


def test_what_a_task_keeps_on_itself_never_reaches_the_next():
    def mapper(self, line):
        self.seen.append(line)
        yield len(self.seen), 1

    own = job(
        {"split_size": 2},
        init_local=lambda self: setattr(self, "seen", []),
        mapper=mapper,
        reducer=total,
    )
    assert run_job(own, ["a", "b", "c"]).rows == [(1, 3)]


def test_a_mapper_knows_its_file():
    own = job(
        mapper=lambda self, line: [(line, os.path.basename(self.current_file))], reducer=listed
    )
    assert run_job(own, {"one": ["a"], "two": ["a"]}).rows == [("a", ["one", "two"])]


class Level(enum.Enum):
    LOW, HIGH = 1, 2


@dataclasses.dataclass
class Visit:
    level: Level
    pages: set


Point = namedtuple("Point", "x y")
NOON = datetime.datetime(2024, 3, 9, 12)
EAST = datetime.timezone(datetime.timedelta(hours=8))


def yielding(pairs, **members):
    """A job whose line `n` maps to the nth pair, with its input."""
    mapper = lambda self, line: [pairs[int(line)]]  # noqa: E731
    return job({"split_size": 4, "partitions": 3}, mapper=mapper, **members), map(
        str, range(len(pairs))
    )


@pytest.mark.parametrize(
    "ordered",
    [
        [datetime.date(999, 1, 1), NOON.date(), datetime.date(2024, 3, 10)],
        [NOON, NOON.replace(microsecond=1), NOON.replace(year=2025)],
        [NOON.replace(tzinfo=EAST), NOON.replace(hour=5, tzinfo=datetime.UTC)],
        [datetime.time(9), datetime.time(10, 30)],
        [datetime.timedelta(-1), datetime.timedelta(0, 5)],
        [uuid.UUID(int=9), uuid.UUID(int=2**100)],
        [Level.LOW, Level.HIGH],
        [(NOON.date(), Level.HIGH), (datetime.date(2025, 1, 1), Level.LOW)],
    ],
    ids=lambda ordered: type(ordered[0]).__name__,
)
def test_other_keys_keep_their_type_and_sort_by_value(ordered):
    rows = run_job(
        *yielding([(key, 1) for key in ordered[::-1] * 2], combiner=total, reducer=total)
    ).rows
    assert repr(rows) == repr([(key, 2) for key in ordered])


@pytest.mark.parametrize(
    "alike",
    [
        [3, np.int64(3), np.uint8(3)],
        ["a", np.str_("a")],
        [0.5, np.float32(0.5)],
        [NOON.date(), np.datetime64("2024-03-09")],
        [NOON, np.datetime64("2024-03-09T12", "ns")],
        [(1, 2), Point(1, 2)],
        [Decimal("1.0"), Decimal("1.00")],
        [NOON.replace(tzinfo=EAST), NOON.replace(hour=4, tzinfo=datetime.UTC)],
    ],
    ids=repr,
)
def test_equal_keys_are_one_and_the_first_stands_for_them(alike):
    rows = run_job(*yielding([(key, at) for at, key in enumerate(alike * 3)], reducer=listed)).rows
    assert repr(rows) == repr([(alike[0], list(range(3 * len(alike))))])


def test_a_value_is_anything_that_pickles_and_is_copied_at_the_yield():
    def mapper(self, line):
        visit, loop = Visit(Level.LOW, {"a"}), []
        loop.append(loop)
        yield from (
            (1, value)
            for value in (
                visit,
                Point(1, 2),
                Counter("aa"),
                defaultdict(lambda: 7),
                np.eye(2),
                loop,
            )
        )
        visit.pages.clear()

    def reducer(self, key, values):
        visit, point, counts, sevens, array, loop = values
        yield (
            visit == Visit(Level.LOW, {"a"}),
            point.y,
            counts.total(),
            sevens[0],
            array.trace(),
            loop[0] is loop,
        )

    assert run_job(job(mapper=mapper, reducer=reducer), ["x"]).text == "True\t2\t2\t7\t2.0\tTrue\n"


def test_sets_arrays_and_records_are_written_whole_and_in_one_order():
    row = (Level.HIGH, {10, 9, 100}, Visit(Level.LOW, set("cab")), np.arange(2000))
    text = run_job(job(mapper=lambda self, line: [row]), ["x"]).text
    assert text == oracles.tsv(
        [(2, 9, 10, 100, '{"level": 1, "pages": ["a", "b", "c"]}', *range(2000))]
    )


@pytest.mark.parametrize(
    ("rows", "columns", "text"),
    [
        ([("a", "SE", 2), ("b", None, 55)], (), "a\tSE\t2\nb\t\t55\n"),
        ([("a", None, 2), ("b", None, 55)], (), "a\t\t2\nb\t\t55\n"),
        ([(None, 1), (None, 2), ("a", 3)], (), "\t1\n\t2\na\t3\n"),
        ([("a", None), ("b", 1)], (), "a\t\nb\t1\n"),
        ([("a", None, 1), ("b", (5, 6), 2)], (), "a\t\t\t1\nb\t5\t6\t2\n"),
        ([(None, 1), (None, (2, 3))], (), "1\n2\t3\n"),
        ([("a", None), ("b", None)], (), "a\nb\n"),
        ([(None, 1), (None, 2)], ("country", "visits"), "\t1\n\t2\n"),
        (["text", 5, NOON.date()], (), "text\n5\n2024-03-09\n"),
    ],
)
def test_none_moves_no_other_field(rows, columns, text):
    assert run_job(*yielding(rows, columns=columns)).text == text
    pairs = list(enumerate(rows))
    assert (
        run_job(*yielding(pairs, columns=columns, reducer=lambda self, key, values: values)).text
        == text
    )


def test_partitions_are_finished_apart_only_if_they_would_treat_none_alike():
    kernel = kind_of(job(mapper=by_word, reducer=total)).kernel(Source(()), Budget())
    no_key, both = {"ff01"}, {"0101"}
    assert kernel.finishes_apart([no_key, no_key, set()]) and kernel.finishes_apart(
        [no_key | both, both]
    )
    assert not kernel.finishes_apart([no_key, both])


def test_rows_of_one_key_come_as_yielded_and_the_final_ones_last():
    own = job(
        {"partitions": 3},
        mapper=lambda self, line: [(int(line[2:]), line[0])],
        reducer=lambda self, count, words: sorted(words, reverse=True),
    )
    assert run_job(own, ["a 2", "c 1", "b 2"]).text == "c\nb\na\n"
    own = job(
        {"partitions": 1}, mapper=by_word, reducer=total, final_reducer=lambda self: [("0", "end")]
    )
    assert run_job(own, ["b 2", "a 1"]).text == "a\t1\nb\t2\n0\tend\n"


def test_a_job_with_final_reducer_gets_one_reducer_unless_it_asks_for_more():
    members = {"mapper": by_word, "reducer": total, "final_reducer": lambda self: ["end"]}
    for more, expected in [({}, 1), ({"n_reduce_tasks": 3}, 3)]:
        kernel = kind_of(job(**members, **more)).kernel(Source(()), Budget())
        assert kernel.default_partitions == expected


@pytest.mark.parametrize("name", ["finish", "fault", "combiner", "final_reducer", "final_combiner"])
def test_a_hook_that_would_never_run_is_refused(name):
    with pytest.raises(RunError, match=f"Own.{name} would never be called"):
        run_job(job(mapper=by_word, **{name: total}), ["a 1"])


@pytest.mark.parametrize(
    ("name", "meant"), [("reduce", "reducer"), ("redcuer", "reducer"), ("init_map", "init_mapper")]
)
def test_a_misspelt_hook_is_refused(name, meant):
    with pytest.raises(RunError, match=f"Own.{name} would never be called. Name it {meant},"):
        run_job(job(mapper=by_word, **{name: total}), ["a 1"])


def test_a_method_that_the_job_calls_itself_may_have_any_name():
    own = job(mapper=lambda self, line: [self.finish(line)], finish=lambda self, line: line * 2)
    assert run_job(own, ["a"]).text == "aa\n"


@pytest.mark.parametrize(
    "name", ["has_own_writer", "writer", "finish", "init_mapper", "mapper_cmd", "_counters"]
)
def test_a_parameter_is_no_hook_whatever_its_name(name):
    def mapper(self, line):
        self.incr_counter("Lines", 1)
        yield line, getattr(self, name)

    assert run_job(job(mapper=mapper, **{name: luigi.Parameter("x")}), ["a"]).text == "a\tx\n"


@pytest.mark.parametrize(
    ("used", "expected"),
    [
        ("row['a'], row.get('b'), row.get('c', 0), 'd' in row, 'e' not in row", set("abcde")),
        ("(x := 1), row['a']['b'], x in row['c']", set("ac")),
        ("1, 2", set()),
        ("row['a'], json.dumps(row)", None),
        ("row[self.name]", None),
        ("row['a' if self else 'b']", None),
        ("row.get('a' + self.name)", None),
        ("(self.name or 'a') in row", None),
        ("'a', self in row", None),
        ("row.items()", None),
        ("(lambda: row)()", None),
        ("(row := {}), row['a']", None),
        ("'{row}'.format(**locals())", None),
    ],
)
def test_columns_are_left_out_only_if_the_mapper_cannot_tell(used, expected):
    mapper = eval(f"lambda self, row: [({used})]")
    assert columns_read(job(mapper=mapper).mapper) == expected


def test_a_mapper_gets_the_columns_that_it_names_and_a_whole_row_otherwise():
    lines = ["a,b,c", '1,"x, ""y""",3', "4,,6"]
    picking = job(input_format=Table(), mapper=lambda self, row: [(row["b"], row.get("d"), 0)])
    assert run_job(picking, lines).rows == [('x, "y"', None, 0), ("", None, 0)]
    whole = job(input_format=Table(), mapper=lambda self, row: [(row["a"], row)])
    assert run_job(whole, lines).rows[1] == ("4", {"a": "4", "b": "", "c": "6"})


def test_an_error_keeps_its_cause():
    def reducer(self, key, values):
        raise ConnectionError

    kernel = kind_of(job(mapper=by_word, reducer=reducer)).kernel(Source(()), Budget())
    with pytest.raises(RunError) as raised:
        list(
            kernel.reduce(
                kernel.group_by_key(kernel.map([Block([b"a 1\n"])], MapContext())), ReduceContext()
            )
        )
    assert isinstance(raised.value.__cause__, ConnectionError)
