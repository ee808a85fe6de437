"""Reading bytes as Split and Map do, without the store, which is quick enough to try at many split sizes."""

import io
from typing import NamedTuple

from harness import build, result, write

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RecordError, RunError
from luigi_mapreduce.formats.base import Hints
from luigi_mapreduce.formats.block import Block, Tally
from luigi_mapreduce.formats.records import count_line_ends
from luigi_mapreduce.formats.source import Source

SPLIT_SIZES = (1, 7, 20)


class Read(NamedTuple):
    rows: list
    rejected: dict[int, str]
    counters: Counters


def read_at(size, form, content, **hints):
    data = content if isinstance(content, bytes) else content.encode()
    source = Source.open(io.BytesIO(data), "a.txt", form, Hints(**hints))
    source.survey("a.txt")
    rows, rejected, tally, first = [], {}, Tally(), source.skipped_lines + 1
    while source.has_more():
        piece = b"".join(source.piece(size))
        try:
            records = [record for _, record in form.records(Block([piece], source.layout).screen(tally), tally)]
        except RecordError as error:
            raise error.at(f"a.txt:{first + error.place.line}") from None
        rows += [tuple(each.values()) if source.layout else each for each in records]
        rejected |= {first + each.place.line: each.reason for each in tally.take_rejections()}
        first += count_line_ends([piece])
    return Read(rows, rejected, tally.counters)


def read(form, content, **hints):
    """What is read, which is checked to be the same at every split size."""
    whole = read_at(1 << 20, form, content, **hints)
    for size in SPLIT_SIZES if len(content) < 300 else (200,):
        assert read_at(size, form, content, **hints) == whole, f"split size {size}"
    return whole


def refusal(form, content, **hints):
    messages = set()
    for size in (1 << 20, 20):
        try:
            outcome = read_at(size, form, content, **hints)
        except RunError as error:
            messages.add(str(error))
        else:
            raise AssertionError(f"not refused: {outcome}")
    (message,) = messages
    return message


def succeeds(job, content, **options):
    """Run the whole job on one file, and return result.tsv."""
    assert build(job(input_path=write("a.txt", content), output_path="out", cores=1, **options))
    return result()


def fails(job, content, capsys, **options):
    assert not build(job(input_path=write("a.txt", content), output_path="out", cores=1, **options))
    said = "".join(capsys.readouterr())
    assert "Traceback" not in said
    return said
