"""Ask deltalake or pyiceberg for a table's live files. `tables.py` runs this as a program.

The libraries get a remote table's log through `remote.py`, so one set of credentials serves all.
"""

import io
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage import downloads, remote
from luigi_mapreduce.storage.paths import shown
from luigi_mapreduce.storage.tables import (
    DELTA,
    ICEBERG_METADATA,
    LOGS,
    Log,
    TableColumn,
    TableFile,
)

LiveFiles = tuple[str, dict[str, TableFile]]

# The features of Delta's protocol that are either applied here or make no difference to a reader.
DELTA_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
PHYSICAL_NAME, FIELD_ID = "delta.columnMapping.physicalName", "delta.columnMapping.id"
RENAMED_INSIDE = "the table stores its inner fields under other names"


def delta_files(root: str, log: Log) -> LiveFiles:
    """Return the version and the live files of a Delta table."""
    import pyarrow as pa
    from deltalake import DeltaTable

    with tempfile.TemporaryDirectory() as scratch:
        local = _copy_delta_log(root, log, scratch) if remote.is_url(root) else root
        table = DeltaTable(local)
        features = set(table.protocol().reader_features or ())
        if unknown := features - DELTA_FEATURES:
            raise ValueError(f"it uses the feature {min(unknown)}, which is not read here")
        actions = pa.table(table.get_add_actions())
        wanted = [name for name in ("path", "partition") if name in actions.column_names]
        deleted = {}
        if "deletionVectors" in features:
            if local != root:
                _copy_deletion_vectors(root, scratch)
            for vector in pa.table(table.deletion_vectors()).to_pylist():
                is_deleted = ~pl.Series(vector["selection_vector"], dtype=pl.Boolean)
                path = os.path.realpath(remote.normal(unquote(vector["filepath"])))
                deleted[path] = frames.encode(is_deleted.to_frame())
        columns = _delta_columns(table)
        files = {}
        for action in actions.select(wanted).to_pylist():
            values = action.get("partition") or {}
            path = unquote(action["path"])
            own = [
                column._replace(value=values[column.name]) if column.stored_as is None else column
                for column in columns
            ]
            vector = deleted.pop(os.path.realpath(_below(local, path)), b"")
            files[_below(root, path)] = TableFile(own, vector)
        if deleted:
            raise ValueError(f"a deletion vector is for no live file: {min(deleted)}")
        return f"version {table.version()}", files


def _delta_columns(table: Any) -> list[TableColumn]:
    import pyarrow as pa

    metadata, schema = table.metadata(), table.schema()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
    columns = []
    for field, arrow in zip(schema.fields, pa.schema(schema.to_arrow()), strict=True):
        column = TableColumn(field.name, _polars_type(arrow.type), field.name)
        if field.name in metadata.partition_columns:
            column = column._replace(stored_as=None)
        elif mapping != "none":
            column = column._replace(
                stored_as=field.metadata[PHYSICAL_NAME],
                field_id=int(field.metadata[FIELD_ID]) if mapping == "id" else None,
                refusal=RENAMED_INSIDE if PHYSICAL_NAME in field.type.to_json() else "",
            )
        columns.append(column)
    return columns


def _copy_delta_log(root: str, log: Log, folder: str) -> str:
    """Copy as much of a remote log as gives the newest version: all from the last checkpoint on."""
    urls = [url for url, _ in log]
    pointer = f"{root}/{LOGS[DELTA]}/_last_checkpoint"
    found = re.search(rb'"version"\s*:\s*(\d+)', _read(pointer)) if pointer in urls else None
    first = f"{int(found[1]) if found else 0:020}"
    urls = [url for url in urls if os.path.basename(url) >= first]
    _copy(root, [*urls, *remote.listing(f"{root}/{LOGS[DELTA]}/_sidecars")], folder)
    return folder


def _copy_deletion_vectors(root: str, folder: str) -> None:
    _copy(root, [url for url in remote.listing(root) if "/deletion_vector_" in url], folder)


def _copy(root: str, urls: list[str], folder: str) -> None:
    for url, data in zip(urls, remote.in_parallel(_read, urls), strict=True):
        names = url.removeprefix(root).split("/")
        if ".." not in names:
            path = Path(folder, *names)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def iceberg_files(root: str, log: Log) -> LiveFiles:
    """Return the metadata file and the live files of an Iceberg table."""
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.table import Table

    path, metadata = _newest_metadata([path for path, _ in log])

    def resolved(location: str) -> str:
        # The log has full paths, which in a copy of the table still lead to the original.
        inside = location.removeprefix(metadata.location.rstrip("/") + "/")
        return _below(root, inside)

    table = Table(("table",), metadata, path, _Files(resolved), NoopCatalog("none"))  # type: ignore[arg-type]
    columns = list(_iceberg_columns(metadata))
    files = {}
    for task in table.scan().plan_files():
        if task.delete_files:
            raise ValueError(
                "it has delete files, which are not applied here. Compact it first, "
                "as Spark's rewrite_data_files does with delete-file-threshold 1"
            )
        values = _partition_values(metadata, task.file)
        own = [
            column._replace(value=values.get(column.field_id, column.value)) for column in columns
        ]
        file = resolved(task.file.file_path)
        if file in files:
            raise ValueError(f"it lists {shown(file)} twice")
        if task.file.file_format.name != "PARQUET" and _was_renamed(metadata):
            raise ValueError("its columns were renamed, and not all of its files are Parquet")
        files[file] = TableFile(own)
    return os.path.basename(path), files


def _newest_metadata(paths: list[str]) -> tuple[str, Any]:
    """Only a catalog knows which version is current, so any doubt about it is refused."""
    from pyiceberg.serializers import FromInputFile

    def load(path: str) -> Any:
        return FromInputFile.table_metadata(_File(path))  # type: ignore[arg-type]

    versions: dict[int, list[str]] = {}
    for path in paths:
        if match := ICEBERG_METADATA.fullmatch(os.path.basename(path)):
            versions.setdefault(int(match[1]), []).append(path)
    newest, *rivals = versions[max(versions)]
    metadata = load(newest)
    # A failed commit leaves a second file of one number, and so does a table that was made anew.
    for path in (path for alike in versions.values() if len(alike) > 1 for path in alike):
        other = load(path)
        if other.table_uuid != metadata.table_uuid:
            rivals.append(path)
    if rivals:
        raise ValueError(
            f"both {shown(newest)} and {shown(rivals[0])} may describe it. "
            "Give --input the metadata file that your catalog names"
        )
    return newest, metadata


def _iceberg_columns(metadata: Any) -> Iterator[TableColumn]:
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    # Files that were added from outside have no numbers, and the table maps their names.
    mapped = metadata.name_mapping()
    mapping = {each.field_id: tuple(each.names) for each in mapped.root} if mapped else {}
    for field in metadata.schema().fields:
        # The names that its inner fields have had, and the field that each name stood for.
        inner = {
            (name, number)
            for schema in metadata.schemas
            for old in schema.fields
            if old.field_id == field.field_id and not old.field_type.is_primitive
            for name, number in _numbered(old.field_type).items()
        }
        yield TableColumn(
            field.name,
            _polars_type(schema_to_pyarrow(field.field_type, include_field_ids=False)),
            stored_as=None if mapping else field.name,
            field_id=field.field_id,
            aliases=mapping.get(field.field_id, ()),
            value=field.initial_default,
            refusal="" if _is_one_to_one(inner) else RENAMED_INSIDE,
        )


def _was_renamed(metadata: Any) -> bool:
    names = {(each.name, each.field_id) for schema in metadata.schemas for each in schema.fields}
    return not _is_one_to_one(names)


def _numbered(nested: Any) -> dict[str, int]:
    from pyiceberg.schema import index_by_name

    return index_by_name(nested)


def _is_one_to_one(pairs: set[tuple[str, int]]) -> bool:
    return len(pairs) == len(dict(pairs)) == len({number for _, number in pairs})


def _partition_values(metadata: Any, file: Any) -> dict[int | None, Any]:
    """The values by which a file is partitioned, for the columns that it need not then store."""
    from pyiceberg.transforms import IdentityTransform

    return {
        field.source_id: file.partition[at]
        for at, field in enumerate(metadata.specs()[file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform)
    }


class _File:
    """What pyiceberg uses of an InputFile."""

    def __init__(self, location: str) -> None:
        self.location = location

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(_read(self.location))


class _Files:
    """What pyiceberg uses of a FileIO."""

    def __init__(self, resolved: Callable[[str], str]) -> None:
        self.properties: dict[str, str] = {}
        self._resolved = resolved

    def new_input(self, location: str) -> _File:
        return _File(self._resolved(location))


def _polars_type(arrow: Any) -> pl.DataType | None:
    """None for a UUID or a variant, which only the file's reader knows how to give."""
    import pyarrow as pa

    if re.search(r"extension<|struct<metadata: \w*binary", str(arrow)):
        return None
    return pl.Series(pa.array([], arrow)).dtype


def _below(root: str, path: str) -> str:
    """Resolve a path in a table's log. It may not lead from one kind of store to another."""
    if not (path.startswith("/") or remote.is_url(path)):
        return f"{root}/{path}"
    path = re.sub(r"^s3[an]?://", "s3a://" if root.startswith("s3a:") else "s3://", path)
    path = remote.normal(path) if path.startswith("file:") else path
    here, there = (re.match(r"s3a?://|\w+://[^/]*|", each) for each in (root, path))
    if here and there and here[0] != there[0]:
        raise ValueError(f"its file {shown(path)} lies in another store")
    return path


def _read(path: str) -> bytes:
    if not remote.is_url(path):
        return Path(path).read_bytes()
    if (stamp := remote.stamp(path)) is None:
        raise FileNotFoundError(f"{shown(path)} does not exist")
    return downloads.read_all(path, 0, stamp.size, stamp)


def _packed(file: TableFile) -> bytes:
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.fast = True  # With no memo, equal values give equal bytes.
    pickler.dump(file)
    return data.getvalue()


def answer(kind: str, root: str, log: Log) -> tuple[str, dict[str, bytes]] | RunError:
    """Return a table's version and its packed live files, or the error to raise."""
    try:
        version, files = (delta_files if kind == DELTA else iceberg_files)(root, log)
        return version, {path: _packed(file) for path, file in files.items()}
    except RunError as error:
        return error
    except ModuleNotFoundError as error:
        return RunError(
            f"{shown(root)} is a {kind} table, and reading it needs {error.name}. "
            "Install the lake extra: pip install '.[lake]'"
        )
    except Exception as error:  # Each library has error classes of its own.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        return RunError(f"Cannot read the {kind} table {shown(root)}: {cause}.")


if __name__ == "__main__":
    pickle.dump(answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
