"""Reading bytes as Split and Map do, but quickly enough to try at many split sizes."""

import io
from typing import NamedTuple

from harness import build, result, write

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RecordError, RunError
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.source import OpenedFile
from luigi_mapreduce.formats.text.records import count_line_ends
from luigi_mapreduce.plan import ReadOptions

SPLIT_SIZES = (1, 7, 20)


class Read(NamedTuple):
    rows: list
    rejected: dict[int, str]
    counters: Counters


def visible(form, record):
    """The values of a table's row, without those that a format adds to the job's columns."""
    return tuple(record[name] for name in form.columns or record)


def read_at(size, form, content, **read_options):
    data = content if isinstance(content, bytes) else content.encode()
    source = OpenedFile.open(io.BytesIO(data), "a.txt", form, ReadOptions(**read_options))
    source.sniff("a.txt")
    rows, rejected, context, first = [], {}, MapContext(), source.skipped_lines + 1
    while source.has_more():
        chunk = b"".join(source.chunk(size))
        try:
            records = [
                record
                for _, record in form.records(
                    Block([chunk], source.layout).screen(context), context
                )
            ]
        except RecordError as error:
            where = f"a.txt:{first + error.place.line}"
            failure = f"{error.method} failed on {where}: {error.text!r}"
            raise RunError(f"{failure}\n{error.detail}") from None
        rows += [visible(form, each) if source.layout else each for each in records]
        rejected |= {first + each.place.line: each.reason for each in context.take_rejections()}
        first += count_line_ends([chunk])
    return Read(rows, rejected, context.counters)


def read(form, content, **read_options):
    """What is read, which is checked to be the same at every split size."""
    whole = read_at(1 << 20, form, content, **read_options)
    for size in SPLIT_SIZES if len(content) < 300 else (200,):
        assert read_at(size, form, content, **read_options) == whole, f"split size {size}"
    return whole


def refusal(form, content, **read_options):
    messages = set()
    for size in (1 << 20, 20):
        try:
            outcome = read_at(size, form, content, **read_options)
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
