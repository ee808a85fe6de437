"""The parsing and arithmetic of examples/sessions.py, for the peers."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache

GAP = 30 * 60


def request(line: str) -> tuple[str, int]:
    address, _, user, time, zone, _ = line.split(" ", 5)
    return address if user == "-" else user, _minute(time[1:-3], zone) + int(time[-2:])


def summary(seconds: Iterable[int]) -> str:
    """Sessions, requests and the longest session."""
    times = sorted(seconds)
    start = last = times[0]
    sessions, longest = 1, 0
    for time in times:
        if time - last > GAP:
            sessions, start = sessions + 1, time
        elif time - start > longest:
            longest = time - start
        last = time
    return f"{sessions}\t{len(times)}\t{longest}"


@cache
def _minute(text: str, zone: str) -> int:
    return int(datetime.strptime(text + zone, "%d/%b/%Y:%H:%M%z]").timestamp())
