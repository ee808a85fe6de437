"""report.html: one self-contained page about a run."""

from engine.views.record import RunRecord


def render(record: RunRecord) -> str:
    return ""
