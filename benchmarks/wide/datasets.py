"""The seeded data of the wide suite. At full size it takes 2.6 GB."""

import gzip
import zlib
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks import inputs
from benchmarks.inputs import draw, row

VERSION = f"{zlib.crc32(Path(__file__).read_bytes() + inputs.VERSION.encode()):08x}"
"""Names the kept data, so that an edit here never meets old files."""
FEWEST_ROWS = 200
PARTS = 10
DOCUMENTS = 200
SMALL_FILES = 5_000


class Dataset(NamedTuple):
    write: Callable[[Path, int], None]
    """Fills a folder, given the number of rows."""
    rows: int

    def scaled(self, scale: float) -> "Dataset":
        return self._replace(rows=max(FEWEST_ROWS, round(self.rows * scale)))

    @property
    def name(self) -> str:
        return f"{self.write.__name__}-{self.rows}"


def events(folder: Path, count: int) -> None:
    """JSON lines as one file, one gzip file, 16 gzip files and, for a third, small files."""
    table = _table(
        range(count),
        time=1_700_000_000 + _integer(0, inputs.DAY),
        user=_label(1, "user", 50_000),
        kind=_choice(2, "view", "click", "buy"),
        page=_label(3, "/shop/item/", 5_000),
        cents=_integer(4, 10_000),
        device=_choice(5, "phone", "tablet", "desktop"),
    )
    table.write_ndjson(folder / "all.jsonl")
    _write_gzip(table, folder / "all.jsonl.gz")
    table.head(count // 100).write_ndjson(folder / "late.jsonl")
    for number, part in enumerate(table.iter_slices(-(-count // 16))):
        _write_gzip(part, folder / f"part-{number:02}.jsonl.gz")
    small_files = table.iter_slices(max(20, count // 3 // SMALL_FILES))
    for number, part in zip(range(SMALL_FILES), small_files, strict=False):
        part.write_ndjson(folder / f"small-{number:04}.jsonl")


def shop(folder: Path, count: int) -> None:
    """Orders and their customers, as CSV. A third of the orders have a quoted cell."""
    customers = count // 10
    names = _table(range(customers), id=pl.format("c{}", row), name=_label(0, "Name ", 10**6))
    names.write_csv(folder / "customers.csv")
    orders = _table(
        range(count),
        order=row,
        customer=_label(1, "c", customers),
        item=_label(2, "item", 20_000),
        quantity=1 + _integer(3, 9),
        price=_real(4, 100, places=2),
        note=_choice(5, "none", "gift", "ring, wait"),
    )
    orders.write_csv(folder / "orders.csv")


def thirty_columns(folder: Path, count: int) -> None:
    columns = {"shop": _label(0, "shop", 1_000), "cents": _integer(1, 10_000)}
    for seed in range(2, 30):
        kinds = _integer(seed, 1_000), _real(seed, 10, places=1), _label(seed, "text", 100)
        columns[f"column{seed}"] = kinds[seed % 3]
    _table(range(count), **columns).write_parquet(folder / "sales.parquet")


def documents(folder: Path, count: int) -> None:
    """Ten words a line, drawn from 100,000 by Zipf's law."""
    ranks = [(100_000 ** _real(seed, 1, places=9)).cast(pl.Int64) for seed in range(10)]
    line = pl.concat_str([pl.format("w{}", rank) for rank in ranks], separator=" ")
    for number, rows in enumerate(_ranges(count, DOCUMENTS)):
        _write_text(_table(rows, line=line), folder / f"{number:03}.txt")


def readings(folder: Path, count: int) -> None:
    table = _table(
        range(count),
        station=_label(0, "s", 2_000),
        day=_integer(1, 100),
        value=_real(2, 40, places=2),
    )
    _write_text(table, folder / "readings.txt")


def links(folder: Path, count: int) -> None:
    """Each page with eight that it links to. Low numbers get the most links."""
    targets = [(count * _real(seed, 1, places=9) ** 2).cast(pl.Int64) for seed in range(8)]
    line = pl.concat_str(row, *targets, separator=" ")
    _write_text(_table(range(count), line=line), folder / "links.txt")


def random_lines(folder: Path, count: int) -> None:
    """Lines of 100 bytes: a key of ten letters, a tab, and more letters."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    pairs = [_choice(seed, *(a + b for a in letters for b in letters)) for seed in range(49)]
    table = _table(range(count), key=pl.concat_str(pairs[:5]), value=pl.concat_str(pairs[5:]))
    _write_text(table, folder / "lines.txt")


def groups(folder: Path, count: int) -> None:
    """A table like that of h2oai's group-by benchmark, in ten files. Half is also one CSV file."""
    for number, rows in enumerate(_ranges(count, PARTS)):
        table = _table(
            rows,
            id1=_label(0, "key", 100),
            id2=_label(1, "key", 100),
            id3=_label(2, "key", count // 100),
            id4=_integer(3, 100),
            id5=_integer(4, 100),
            id6=_integer(5, count // 100),
            v1=1 + _integer(6, 5),
            v2=1 + _integer(7, 15),
            v3=_real(8, 100, places=6),
        )
        table.write_parquet(folder / f"{number}.parquet")
    first_half = [folder / f"{number}.parquet" for number in range(PARTS // 2)]
    pl.scan_parquet(first_half, glob=False).sink_csv(folder / "half.csv")


def line_items(folder: Path, count: int) -> None:
    """The columns of TPC-H that its first query and a join need, with floats for its decimals."""
    orders = count // 4
    for number, rows in enumerate(_ranges(count, PARTS)):
        table = _table(
            rows,
            orderkey=_integer(0, orders),
            quantity=1 + _integer(1, 50),
            price=_real(2, 10_000, places=2),
            discount=_integer(3, 11) / 100,
            tax=_integer(4, 9) / 100,
            flag=_choice(5, "A", "N", "R"),
            status=_choice(6, "F", "O"),
            shipdate=pl.lit(date(1992, 1, 2)) + pl.duration(days=_integer(7, 2_526)),
        )
        table.write_parquet(folder / f"items-{number}.parquet")
    table = _table(range(orders), orderkey=row.cast(pl.Int64), custkey=_integer(8, orders // 10))
    table.write_parquet(folder / "orders.parquet")


def three_lines(folder: Path, count: int) -> None:
    (folder / "counts.txt").write_text("a 1\nb 2\na 3\n")


def _table(rows: range, /, **columns: pl.Expr) -> pl.DataFrame:
    numbers = pl.select(row=pl.int_range(rows.start, rows.stop, dtype=pl.UInt64))
    return numbers.lazy().select(**columns).collect()


def _ranges(count: int, parts: int) -> list[range]:
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def _integer(seed: int, limit: int) -> pl.Expr:
    return draw(seed, limit).cast(pl.Int64)


def _real(seed: int, limit: int, places: int) -> pl.Expr:
    unit: int = 10**places
    return (_integer(seed, limit * unit) / unit).round(places)


def _label(seed: int, prefix: str, count: int) -> pl.Expr:
    return pl.concat_str(pl.lit(prefix), _integer(seed, count))


def _choice(seed: int, *texts: str) -> pl.Expr:
    return pl.lit(pl.Series(texts)).gather(_integer(seed, len(texts)))


def _write_text(table: pl.DataFrame, path: Path) -> None:
    table.write_csv(path, separator="\t", include_header=False, quote_style="never")


def _write_gzip(table: pl.DataFrame, path: Path) -> None:
    path.write_bytes(gzip.compress(table.write_ndjson().encode(), compresslevel=1, mtime=0))


EVENTS = Dataset(events, 3_000_000)
SHOP = Dataset(shop, 2_000_000)
THIRTY_COLUMNS = Dataset(thirty_columns, 2_000_000)
TEXTS = Dataset(documents, 1_000_000)
READINGS = Dataset(readings, 5_000_000)
LINKS = Dataset(links, 100_000)
RANDOM_LINES = Dataset(random_lines, 2_000_000)
GROUPS = Dataset(groups, 30_000_000)
LINE_ITEMS = Dataset(line_items, 30_000_000)
THREE_LINES = Dataset(three_lines, 3)
