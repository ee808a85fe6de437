"""Publishing a result's files as objects, which cannot be renamed or replaced together.

So `_SUCCESS` is deleted first and written last. Before any upload a claim lists the hash of each object, old and new,
and an object is replaced or deleted only if it has one of them.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.remote import in_parallel, masked
from luigi_mapreduce.storage.stamps import Stamp

# By this name a listing alone shows that a folder is a job's output.
CLAIM = "_luigi-mapreduce.json"
EMPTY = xxhash.xxh3_128_hexdigest(b"")


class Upload(NamedTuple):
    """An object's content, and its hash."""

    source: Path | bytes
    digest: str


class WrittenObject(msgspec.Struct, array_like=True):
    """What a claimed object may hold. If it still has `stamp`, it need not be downloaded to tell."""

    digests: list[str]
    stamp: Stamp | None = None


class ObjectManifest(msgspec.Struct):
    """Objects by their names within the output, so that a copy of the folder is ours too."""

    writer: str = ""
    objects: dict[str, WrittenObject] = {}


class ObjectStore:
    """A job's places in a store: first the folder that has the claim, then any result outside it."""

    def __init__(self, places: Sequence[str]) -> None:
        self._places = places
        self._claim = f"{places[0]}/{CLAIM}"
        self._top = (places[0] if len(places) == 1 else places[0].rpartition("/")[0]) + "/"

    def listing(self) -> dict[str, Stamp]:
        """All that is in the job's places now."""
        return {
            url: stamp for place in self._places for url, stamp in remote.listing(place).items()
        }

    def check_ours(self, urls: Iterable[str]) -> None:
        """Refuse to write over an object that no job wrote."""
        present = self.listing()
        _refuse_others(urls, present, self._ours(present))

    def publish(self, files: Mapping[str, Upload], markers: Sequence[str]) -> dict[str, Stamp]:
        """Make `files` the result, then write the empty `markers`. Returns the stamps of all that is now ours."""
        present, writer = self.listing(), secrets.token_hex(8)
        old = self._ours(present)
        new = {**files, **dict.fromkeys(markers, Upload(b"", EMPTY))}
        _refuse_others(new, present, old)
        stale = [url for url in old if url not in new]
        changed = [url for url, file in files.items() if old.get(url) != file.digest]
        both = {url: WrittenObject([digest], present[url]) for url, digest in old.items()}
        for url in (*changed, *markers):
            both.setdefault(url, WrittenObject([])).digests.append(new[url].digest)

        self._write_claim(writer, both)
        for marker in filter(present.__contains__, markers):
            remote.remove(marker)
        list(in_parallel(remote.remove, stale))
        list(in_parallel(lambda url: remote.upload(files[url].source, url), changed))
        present = self.listing()
        if self._read_claim(present).writer != writer or not present.keys() >= files.keys():
            list(map(remote.remove, markers))
            raise RunError(
                f"Another run is writing to {masked(self._places[-1])}. Run again when it has ended."
            )
        self._write_claim(
            writer,
            {url: WrittenObject([file.digest], present.get(url)) for url, file in new.items()},
        )
        for marker in markers:
            remote.upload(b"", marker)
        return {url: stamp for url, stamp in self.listing().items() if url in markers} | {
            url: present[url] for url in files
        }

    def _ours(self, present: Mapping[str, Stamp]) -> dict[str, str]:
        """The objects that hold what we wrote, each with its hash."""
        claimed = {
            self._top + name: each for name, each in self._read_claim(present).objects.items()
        }
        urls = [url for url in claimed if url in present]

        def digest_of(url: str) -> str:
            return (
                claimed[url].digests[0]
                if claimed[url].stamp == present[url]
                else _digest(url, present[url])
            )

        found = zip(urls, in_parallel(digest_of, urls), strict=True)
        return {url: digest for url, digest in found if digest in claimed[url].digests}

    def _read_claim(self, present: Mapping[str, Stamp]) -> ObjectManifest:
        if (found := present.get(self._claim)) is None:
            return ObjectManifest()
        try:
            return msgspec.json.decode(
                remote.read_all(self._claim, 0, found.size, found), type=ObjectManifest
            )
        except msgspec.DecodeError:
            raise _in_the_way(self._claim) from None

    def _write_claim(self, writer: str, objects: Mapping[str, WrittenObject]) -> None:
        claim = ObjectManifest(
            writer, {url.removeprefix(self._top): each for url, each in objects.items()}
        )
        remote.upload(msgspec.json.encode(claim), self._claim)


def _digest(url: str, stamp: Stamp) -> str:
    state = xxhash.xxh3_128()
    for start in range(0, stamp.size, remote.RANGE):
        state.update(remote.read(url, start, min(remote.RANGE, stamp.size - start), stamp))
    return state.hexdigest()


def _refuse_others(
    urls: Iterable[str], present: Mapping[str, Stamp], ours: Mapping[str, str]
) -> None:
    for url in urls:
        if url in present and url not in ours:
            raise _in_the_way(url)


def _in_the_way(url: str) -> RunError:
    return RunError(
        f"{masked(url)} is in the way, and no job wrote it. Move it, or choose another --output."
    )
