"""What is worked out before Hadoop is called, at sizes that no test could submit."""

import time
from threading import Event, Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st

from luigi_mapreduce import heartbeat
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.plan import ReadOptions
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.listing import ClusterFile
from luigi_mapreduce.runners.hadoop.submit import groups, request
from luigi_mapreduce.runners.hadoop.submit.application import read_listing
from luigi_mapreduce.runners.hadoop.submit.groups import KeptGroup, group_files, mark_kept


@pytest.mark.parametrize("reducers", [1, 31, 961, 29_791])
def test_each_reducer_has_a_label_that_hashes_to_it(reducers):
    for reducer in range(reducers):
        hashed = 0
        for byte in wire.label(reducer, reducers):
            hashed = 31 * hashed + byte
        assert hashed < 2**31 and hashed % reducers == reducer


@pytest.mark.parametrize("size", [0, wire.LONGEST_LINE // 4 * 3 - 22, 3_000_000])
def test_a_message_of_any_size_travels_in_short_lines(size):
    messages = [wire.Frame(b"\n" * size), wire.Greeting()]
    lines = [line for message in messages for line in wire.to_lines(message)]
    assert max(map(len, lines)) <= wire.LONGEST_LINE + 2
    assert list(wire.from_lines(lines)) == messages


@pytest.mark.parametrize(
    ("size", "mappers"), [(100, 100_000 // groups.MOST_FILES), (2**30, 100_000)]
)
def test_100_000_files_put_one_path_on_the_command_line(size, mappers):
    files = [ClusterFile(f"hdfs:///logs/{number:06}", size, "") for number in range(100_000)]
    spec = wire.Spec(
        group_files(files, "", 2**27, True, []),
        {"": ReadOptions()},
        2**27,
        2**30,
        0,
        1,
        None,
        {},
        [],
        [],
        "",
    )
    words, settings = request.inputs(spec, "ticket")
    assert len(words) == 2 and settings.count(b",") + 2 == mappers


@pytest.mark.parametrize("progress", ["27.5%", "27,5%", "27,5\xa0%", "%27,5", "٢٧٫٥٪"])
def test_yarns_list_is_read_in_any_locale_and_doubt_is_an_error(progress):
    total = "Total number of applications (application-types: [], states: [NEW] and tags: [a]):"
    cells = ["application_1_0002", "my job", "MAPREDUCE", "amy", "etl", "RUNNING", "UNDEFINED"]
    row = "\t".join(f"{cell:>30}" for cell in (*cells, progress, "N/A"))
    assert read_listing(f"{total}1\n{row}\n") == ("application_1_0002", "UNDEFINED", 0.27, "")
    assert read_listing(f"{total}0\n") is None
    with pytest.raises(RunError, match="no list of jobs"):
        read_listing(f"{total}10\n")


nights = st.dictionaries(st.integers(0, 15), st.tuples(st.integers(0, 12), st.integers(0, 1)))


@given(nights, nights, st.booleans())
def test_groups_hold_each_file_once_and_are_kept_only_if_unchanged_and_in_order(
    first, changes, is_reversed
):
    def files(night):
        return [
            ClusterFile(f"hdfs:///{day:02}", size, f"{size} {edit}")
            for day, (size, edit) in sorted(night.items())
        ]

    before, now = files(first), files(first | changes)[:: -1 if is_reversed else 1]
    old = group_files(before, "", 10, True, [])
    kept = [KeptGroup(group.name, group.files[0].path, len(group.files), {}) for group in old]
    new = group_files(now, "", 10, True, kept)
    mark_kept(new, kept)

    assert [file.path for group in new for file in group.files] == [file.path for file in now]
    assert all(group.size <= 10 or len(group.files) == 1 for group in new)
    reused = [file.path for group in new if group.is_kept for file in group.files]
    assert reused == [file.path for file in before if file in now and file.path in reused]
    assert is_reversed or set(before) - set(now) or changes or all(group.is_kept for group in new)


def test_a_call_that_never_returns_gets_no_heartbeat_though_it_calls_others():
    beats, stop = [], Event()
    job = {"time": time, "stop": stop}
    exec(
        compile(
            "def wait(): time.sleep(0.001)\ndef hang():\n while not stop.is_set(): wait()",
            "job",
            "exec",
        ),
        job,
    )
    samples = []

    def task():
        heartbeat.watch(
            "job".__eq__, lambda: samples.append(1) or 0, lambda: beats.append(len(samples)), 0.005
        )
        while len(beats) < 5:
            job["wait"]()
        job["hang"]()

    (thread := Thread(target=task)).start()
    while len(beats) < 5 or len(samples) < beats[4] + 30:
        time.sleep(0.01)
    last = beats[-1]
    stop.set()
    thread.join()
    assert last < beats[4] + 20
