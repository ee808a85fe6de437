"""What stops a result from being published: `check_result`, and a share of bad records."""

from pathlib import Path

import luigi
import pytest
from harness import build, ran, result, write
from luigi.parameter import ParameterException

from tasks import BadRecord, MapReduceTask, RunError, run_job


class WholeNumbers(MapReduceTask):
    columns = ("number",)

    def mapper(self, line):
        if not line.isdecimal():
            raise BadRecord("no number")
        yield int(line)


class Checked(WholeNumbers):
    least = luigi.IntParameter(default=3)

    def check_result(self, result):
        if result.collect()["number"].sum() < self.least:
            raise ValueError("too small")


def test_a_refused_result_leaves_the_old_one_and_a_new_check_maps_nothing(capsys):
    paths = {"input_path": write("in", "3\n"), "output_path": "out"}
    assert build(Checked(**paths))
    write("in", "2\n")
    assert not build(Checked(**paths))
    assert "ValueError: too small" in capsys.readouterr().err
    assert result() == "3\n" and Path("out/_SUCCESS").exists()
    assert build(Checked(**paths, least=2))
    assert result() == "2\n" and ran()["map"] == ran()["reduce"] == 0


class SaysNo(WholeNumbers):
    def check_result(self, result):
        return result.collect().height > 0


def test_an_empty_result_is_checked_and_false_refuses_it():
    with pytest.raises(RunError, match="returned False"):
        run_job(SaysNo, [])


class HasHelper(MapReduceTask):
    def mapper(self, line):
        yield self.check_result(line)

    def check_result(self, line):
        return line.upper()


class HasParameter(WholeNumbers):
    check_result = luigi.BoolParameter(default=True)


@pytest.mark.parametrize("job", [HasHelper, HasParameter])
def test_a_job_keeps_its_own_use_of_the_name(job):
    assert run_job(job, ["1"]).text == "1\n"


def test_a_share_is_of_the_whole_input():
    lines = ["bad"] * 3 + ["1"] * 9
    assert len(run_job(WholeNumbers(max_bad_records="25%", split_size=8), lines).rows) == 9
    with pytest.raises(RunError, match=r"more than --max-bad-records 24\.9% allows"):
        run_job(WholeNumbers(max_bad_records="24.9%", split_size=8), lines)
    with pytest.raises(ParameterException, match="such as 1%"):
        WholeNumbers(max_bad_records="101%")
