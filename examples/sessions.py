"""Sessions per user from a web server's access log.

PYTHONPATH=examples luigi --module sessions Sessions --local-scheduler \
  --input examples/data/access.log
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache

import luigi

from tasks import BadRecord, MapReduceTask


class Sessions(MapReduceTask):
    """Common Log Format in; `user, sessions, requests, longest session in seconds` out."""

    gap_minutes = luigi.IntParameter(default=30, description="A longer pause starts a new session.")

    columns = ("user", "sessions", "requests", "longest")
    sort_values = True

    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        try:
            address, _, user, time, zone, _ = line.split(" ", 5)
            second = _minute(time[1:-3], zone) + int(time[-2:])
        except ValueError:
            raise BadRecord("not in Common Log Format") from None
        yield address if user == "-" else user, second

    def reducer(
        self, user: str, times: Iterator[int]
    ) -> Iterator[tuple[str, tuple[int, int, int]]]:
        gap = self.gap_minutes * 60
        start = last = next(times)
        sessions, requests, longest = 1, 1, 0
        for time in times:
            if time - last > gap:
                sessions, start = sessions + 1, time
            elif time - start > longest:
                longest = time - start
            requests, last = requests + 1, time
        yield user, (sessions, requests, longest)


@cache
def _minute(text: str, zone: str) -> int:
    """Parsing a date is slow, and many lines share a minute."""
    return int(datetime.strptime(text + zone, "%d/%b/%Y:%H:%M%z]").timestamp())
