"""Jobs that try the bridge to Hadoop."""

import os
import time

import luigi

from tasks import MapReduceTask


class Awkward(MapReduceTask):
    """Keys and values that a line-based wire would break, and a print()."""

    def mapper(self, line):
        print("noise\ton stdout")
        self.incr_counter("我的, own", "Lines = all", 1)
        for key in ("a\tb", "c\r\nd", "\ufeff\u2028😀", b"\xff\n", None, 1, 1.0, ("x", 2)):
            yield key, [line, {"\t": b"\r"}]

    def reducer(self, key, values):
        print("more noise")
        yield key, repr(list(values))


class Fails(MapReduceTask):
    def mapper(self, line):
        yield 1 / int(line), line


class DiesOnce(MapReduceTask):
    def mapper(self, line):
        self.incr_counter("Mine", "Lines", 1)
        yield line, 1

    def final_mapper(self):
        if os.environ.get("mapreduce_task_attempt_id", "").endswith("m_000000_0"):  # noqa: SIM112
            os._exit(9)
        return ()


class Waits(MapReduceTask):
    until = luigi.Parameter()

    def mapper(self, line):
        open(f"{self.until}.started", "w").close()
        while not os.path.exists(self.until):
            time.sleep(0.2)
        yield line, 1
