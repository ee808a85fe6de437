"""The record that lies beside a result: what made it, and which files are ours."""

import msgspec

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.layout import SUCCESS, TYPED_ROWS
from luigi_mapreduce.storage.stamps import Stamp

FORMAT = 3
"""Formats 1 and 2 are those of releases 0.2 and 0.3, which `legacy` reads."""


class WrittenFile(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A file as we left it. While it keeps its stamp, it need not be hashed."""

    digest: str
    """Empty if an earlier release has left no way to tell whether the file was edited."""
    stamp: Stamp | None = None


class Manifest(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Files are named from the manifest's own folder."""

    format: int
    job: str
    dates: dict[str, str] = {}
    """The job's date and time parameters."""

    key: CacheKey | None = None
    """There is none until a first result is in place."""
    contents: dict[str, str] = {}
    """The hashes of local input files, which are compared once their stamps differ."""
    reads: dict[str, str] = {}
    made_in: str = ""
    """The folder's full path at the time, which shows where a copied project's inputs went."""
    sees_paths: bool = False
    """Whether the rows may hold the full paths of the input files."""
    input_expires: bool = False
    invocation: str = ""
    published: float = 0

    files: dict[str, WrittenFile] = {}
    marker: str = SUCCESS
    typed_rows: str = ""
    remote: str = ""
    """The version of a result that stays on a cluster."""
    typed_rows_on_cluster: bool = False

    # These are set only while the files are being replaced.
    writer: str = ""
    pending: dict[str, list[str]] = {}
    """The hashes that each file may have by now: the old one and the new."""
    leftovers: list[str] = []
    """Older manifests and markers, which this one takes the place of."""

    @property
    def needs_migration(self) -> bool:
        """Return True if an earlier release wrote the result, or the job has begun to append."""
        has_rows_elsewhere = self.typed_rows not in ("", TYPED_ROWS)
        return self.format < FORMAT or self.marker != SUCCESS or has_rows_elsewhere


class _Format(msgspec.Struct):
    format: int = 0


def decode(data: bytes, location: str) -> Manifest | None:
    """Return a stored manifest, or None if it is damaged or of an earlier format."""
    try:
        found = msgspec.json.decode(data, type=_Format).format
        if found > FORMAT:
            raise RunError(
                f"A later release wrote {location}. Upgrade, or choose another --output."
            )
        return msgspec.json.decode(data, type=Manifest) if found == FORMAT else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
