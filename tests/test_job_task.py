"""Jobs that come from Luigi's `JobTask`, and record jobs that are written as mrjob's are."""

import csv
import json
import os
from pathlib import Path

import pytest
from harness import build, result, write

from tasks import MapReduceTask, RunError, run_job


class Counting(MapReduceTask):
    def mapper(self, line):
        yield from ((word, 1) for word in line.split())

    def reducer(self, word, ones):
        yield word, sum(ones)


class AsCsv(Counting):
    n_reduce_tasks = 25

    def init_reducer(self):
        self.heading = ["word", "count"]

    def final_reducer(self):
        yield "end", None

    def writer(self, outputs, stdout, stderr=None):
        csv.writer(stdout).writerows([self.heading, *outputs])


def test_a_writer_prints_the_whole_result_once():
    assert (
        run_job(AsCsv(split_size=4), ["b a,好", "b"]).text
        == 'word,count\r\n"a,好",1\r\nb,2\r\nend,\r\n'
    )


class Wrapped(MapReduceTask):
    def mapper(self, line):
        yield {"line": line}

    def final_mapper(self):
        yield ("last",)

    def writer(self, outputs, stdout):
        super().writer(((repr(each), "x") for each in outputs), stdout)


def test_with_no_reducer_a_writer_gets_what_the_mapper_yielded():
    assert run_job(Wrapped, ["b", "a"]).text == "{'line': 'b'}\tx\n{'line': 'a'}\tx\n('last',)\tx\n"


class AsJson(Counting):
    data_interchange_format = "json"

    def reducer(self, word, ones):
        yield word, None, json.dumps({"n": sum(ones)})


def test_the_json_format_writes_text_as_it_is_and_leaves_out_empty_fields():
    assert run_job(AsJson, ["a a"]).text == 'a\t{"n": 2}\n'


def test_the_json_format_refuses_a_field_that_is_not_text():
    own = type(Counting)("Unserialized", (Counting,), {"data_interchange_format": "json"})
    with pytest.raises(RunError, match=r"yielded 2\. Yield json\.dumps"):
        run_job(own, ["a a"])


class Linked(MapReduceTask):
    def extra_files(self):
        return [("data/weight.txt", "weight"), ("data/weight.txt", "data/again")]

    def mapper(self, line):
        paths = ("weight", "data/again", "data/plain.txt", f"../{self.folder}/data/plain.txt")
        Path("notes.log").write_text("kept")
        yield line, *(Path(path).read_text() for path in paths)


def test_a_side_file_is_found_under_its_other_name_and_other_paths_still_work():
    write("in", "a\n")
    write("weight", "the user's own")
    write("data/plain.txt", "p")
    Linked.folder = Path.cwd().name
    for weight in "56":
        write("data/weight.txt", weight)
        assert build(Linked(input_path="in", output_path="out"))
        assert result() == f"a\t{weight}\t{weight}\tp\tp\n"
    assert sorted(os.listdir("data")) == ["plain.txt", "weight.txt"]
    assert (Path("weight").read_text(), Path("notes.log").read_text()) == ("the user's own", "kept")


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"mapper_final": lambda self: ()}, "mapper_final is mrjob's: rename it final_mapper"),
        ({"reducer_init": lambda self: ()}, "rename it init_reducer"),
        ({"SORT_VALUES": True}, "rename it sort_values"),
        ({"steps": lambda self: []}, "chain them with requires"),
        ({"mapper": lambda self, _, text: ()}, r"write mapper\(self, text\)"),
    ],
)
def test_mrjobs_names_get_the_change_to_make(members, said):
    with pytest.raises(RunError, match=said):
        run_job(type(Counting)("FromMrJob", (Counting,), members), ["a"])


class Bridged(Counting):
    def mapper_final(self):
        yield "end", 1

    final_mapper = mapper_final


def test_a_hook_under_both_names_is_no_mistake():
    assert run_job(Bridged, []).rows == [("end", 1)]
