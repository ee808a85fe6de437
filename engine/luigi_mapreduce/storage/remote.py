"""Objects behind fsspec URLs: listing them, reading them by range, and writing them.

An object's stamp is its size and a hash of its ETag or version, so a listing shows any change.
"""

import errno
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import xxhash

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import InputChanged, RunError, TransientError, is_transient
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.processes.events import leave_thread_unrecorded, unrecorded
from luigi_mapreduce.redaction import redact, redact_url
from luigi_mapreduce.storage import web
from luigi_mapreduce.storage.stamps import Stamp

# One slash counts too, since that is what `Path("s3://bucket")` leaves.
# `cache::s3://…` is fsspec's chain.
SCHEME = re.compile(r"((?:[A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]*):/")
S3 = ("s3://", "s3a://")
# Stores that list all the objects below a prefix at once, with no request for each folder.
FLAT_STORES = ("gs://", "gcs://", "az://", "abfs://", "abfss://")
# What the file systems call a version, best first, without case or punctuation.
VERSIONS = (
    "etag",
    "generation",
    "sha",
    "crc",
    "mtime",
    "lastmodified",
    "modificationtime",
    "modify",
    "created",
)
# How s3fs reports SlowDown and the other 5xx answers.
OVERLOADED = (errno.EBUSY, getattr(errno, "EREMOTEIO", errno.EIO))
REQUESTS_AT_ONCE = 8
UPLOADS_AT_ONCE = 4
RANGE = 4 * MB
# S3 takes 10,000 parts of at least 5 MB. An upload holds a few copies of its part.
UPLOAD_PART, MOST_PARTS, COPIES_OF_PART = 8 * MB, 9000, 6

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_connecting = threading.Lock()


def is_url(path: object) -> bool:
    """Whether a path starts with a scheme, known or not."""
    return isinstance(path, str) and bool(SCHEME.match(path))


def normal(text: str) -> str:
    """A local path with `~` or `file://` resolved, or a URL whose scheme can be used here."""
    if local := re.match(r"(?i)(?:file|local):(?://(?:localhost)?)?+(?=/)", text):
        path = text[local.end() :]
        return (
            path if os.path.lexists(path) else unquote(path)
        )  # `Path.as_uri` escapes, and a shell does not.
    if not (scheme := SCHEME.match(text)):
        return os.path.expanduser(text)
    name, rest = scheme[1].lower(), text[scheme.end() :]
    if name in ("file", "local"):
        raise RunError(
            f"{text} is not a full path. Write file:///folder/name, or leave out file://."
        )
    if not rest.startswith("/"):
        raise RunError(
            f"{masked(text)} has one slash after its scheme. "
            f"Write {name}://, and keep it out of Path()."
        )
    url = f"{name}:/{rest}"
    for each in name.split("::"):
        _check_scheme(each, url)
    return url


def drivers(paths: Iterable[str]) -> tuple[str, ...]:
    """Return the modules that reach the URLs among some paths.

    >>> drivers(["scores.csv", "s3://logs/2026", "s3://reports"])
    ('s3fs',)
    """
    schemes = {name for path in paths if is_url(path) for name in path.split(":/")[0].split("::")}
    if not schemes:
        return ()
    from fsspec.registry import known_implementations as known

    return tuple(sorted({known[name]["class"].rpartition(".")[0] for name in schemes & {*known}}))


def masked(url: str) -> str:
    """A URL without its password or signature, fit for a message or a report."""
    return redact_url(url.partition("?")[0] if web.is_web(url) else url)


def unchained(url: str) -> tuple[str, str]:
    """Split a chain such as `zip://folder::s3://bucket/a.zip` at the end of its first path."""
    end = -1 if url.startswith(S3) or not is_url(url) else url.find("::", url.find(":/"))
    return (url, "") if end < 0 else (url[:end], url[end:])


def local_folder(url: str) -> Path:
    """Where a job that writes to a URL keeps its work, and builds its result."""
    parts = filter(None, masked(url).replace("://", "/").split("/"))
    return Path("out", *(part if part.strip(".") else f"%{part}" for part in parts)).absolute()


def listing(url: str, stem: str = "") -> dict[str, Stamp]:
    """The object at a URL and all those below it, in order. S3 gets listing requests only.

    Given a `stem`, it may leave out the names below the URL that start otherwise.
    """
    url = url.rstrip("/")
    with _requests("list", url):
        system, path = file_system(url)
        if not url.startswith(S3):
            found = _list_folders(system, path, is_flat=url.startswith(FLAT_STORES))
        elif stem:
            found = system.find(path, prefix=stem, detail=True)
        else:
            found = _list_s3(system, path)
    files = {}
    for name, info in found.items():
        each = _url_of(name, url, path)
        if name.endswith("/") and info["size"] and url.startswith(S3):
            raise RunError(f"{masked(each)} holds data, but has the name of a folder. Rename it.")
        if info["type"] == "file" and not name.endswith("/"):
            files[each] = _stamp(each, info)
    return dict(sorted(files.items()))


def stamp(url: str) -> Stamp | None:
    """One object's stamp, or None if it is not there."""
    with _requests("read", url):
        info = (_head_s3 if url.startswith(S3) else _info)(*file_system(url))
        return _stamp(url, info) if info and info["type"] == "file" else None


def read(url: str, start: int, size: int, version: Stamp) -> bytes:
    """A range of one version of an object. Raises InputChanged if another is there now."""
    with _requests("read", url):
        try:
            if web.is_web(url):
                data, found = _get_web(url, start, size, version)
            else:
                data, found = (_get_s3 if url.startswith(S3) else _get)(url, start, size)
        except OSError:
            if (found := stamp(url)) == version:
                raise
    if found != version:
        raise InputChanged(f"{masked(url)} changed while it was being read.")
    return data


def upload(source: Path, url: str) -> None:
    """Write an object. A store such as S3 shows it whole or not at all."""
    with _requests("write", url):
        system, path = file_system(url)
        if url.startswith(S3):  # There `makedirs` would make a bucket of a mistyped name.
            system.put_file(str(source), path, chunksize=_part_size(source), max_concurrency=1)
        else:
            system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.put_file(str(source), path)


def is_one_store(url: str, other: str) -> bool:
    """Return True if an object can be copied from one URL to the other with no download.

    >>> is_one_store("s3://a/b", "s3://c/d"), is_one_store("s3://a/b", "gs://a/b")
    (True, False)
    """
    return any(url.startswith(each) and other.startswith(each) for each in (S3, *FLAT_STORES))


def copy(source: str, url: str) -> None:
    """Have a store copy one of its objects."""
    with _requests("write", url):
        system, path = file_system(url)
        system.cp_file(file_system(source)[1], path)


def upload_all(sources: Mapping[str, Path], memory: int) -> None:
    """Write objects, given by their URLs, as many at a time as fit in half of `memory`."""
    part = max(map(_part_size, sources.values()), default=UPLOAD_PART)
    at_once = max(1, min(REQUESTS_AT_ONCE, memory // (2 * COPIES_OF_PART * part)))
    list(in_parallel(lambda url: upload(sources[url], url), sources, at_once))


def remove(url: str) -> None:
    """Delete one object, if it is there. Its name is never taken for a pattern or a folder."""
    with _requests("delete", url), suppress(FileNotFoundError):
        system, path = file_system(url)
        system.rm_file(path)


def in_parallel(
    request: Callable[[Item], Answer], items: Iterable[Item], at_once: int = REQUESTS_AT_ONCE
) -> Iterator[Answer]:
    """`map` with a few requests under way at once, and no more answers held than that."""
    from concurrent.futures import ThreadPoolExecutor

    items = iter(items)
    with ThreadPoolExecutor(at_once) as pool:
        pending = deque(pool.submit(request, item) for item in islice(items, at_once))
        while pending:
            answer = pending.popleft().result()
            pending.extend(pool.submit(request, item) for item in islice(items, 1))
            yield answer


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path within it."""
    from fsspec.core import url_to_fs

    if url.startswith(S3):
        # A key may hold `::`, which fsspec would take for a chain.
        settings = tuple(sorted(each for each in os.environ.items() if each[0].startswith("AWS_")))
        with _connecting:
            return _s3(os.getpid(), settings), url.partition("://")[2]
    # The cache is emptied, not turned off: SFTP and FTP fail when given `use_listings_cache`.
    system, path = url_to_fs(url)
    if system.async_impl and not hasattr(system, "fs"):
        options = system.storage_options | {"loop": _event_loop(os.getpid())}
        system = type(system)(*system.storage_args, **options)
    system.invalidate_cache()
    return system, path


@cache
def _event_loop(_process: int) -> Any:
    """Return a loop for our own requests. Those on fsspec's usual one are the job's reads."""
    import asyncio

    def run() -> None:
        leave_thread_unrecorded()
        loop.run_forever()

    loop = asyncio.new_event_loop()
    threading.Thread(target=run, name="luigi-mapreduce requests", daemon=True).start()
    return loop


@cache
def _s3(_process: int, _settings: object) -> Any:
    """Return this process's S3 client. Its event loop would not survive a fork."""
    import fsspec
    from aiobotocore.session import AioSession

    system = fsspec.filesystem(
        "s3", use_listings_cache=False, skip_instance_cache=True, loop=_event_loop(os.getpid())
    )
    system.session = AioSession(**system.kwargs)
    system.session.register_component("data_loader", s3_models())
    system.connect()  # Or each of several threads would make a client.
    return system


@cache
def s3_models() -> Any:
    """Return botocore's loader, with its descriptions of S3 read. A fork inherits those.

    Reading them takes most of the time in which a client is made, and each task makes one.
    """
    from botocore.loaders import create_loader

    with unrecorded():
        loader = create_loader(os.environ.get("AWS_DATA_PATH"))
        # The loader's cache tells these calls apart by how their arguments are given.
        for kind in ("service-2", "endpoint-rule-set-1"):
            loader.load_service_model("s3", kind, api_version=None)
        loader.load_data_with_path("endpoints")
        for name in ("partitions", "sdk-default-configuration", "_retry"):
            loader.load_data(name)
    return loader


def _get(url: str, start: int, size: int) -> tuple[bytes, Stamp | None]:
    system, path = file_system(url)
    data = system.cat_file(path, start=start, end=start + size)
    # Asked afterwards, the version vouches for what was read.
    return data[start : start + size] if len(data) > size else data, stamp(url)


def _get_web(url: str, start: int, size: int, version: Stamp) -> tuple[bytes, Stamp | None]:
    system, _ = file_system(url)
    name = f"text-{digest(url, version)}"
    data = web.read_range(system, url, range(start, start + size), version.size, name)
    if (found := stamp(url)) != version:
        web.discard_download(name)
    return data, found


def _part_size(source: Path) -> int:
    return max(UPLOAD_PART, source.stat().st_size // MOST_PARTS)


def _info(system: Any, path: str) -> dict[str, Any] | None:
    """Return what is known of a path, or None if the store truly says that it is not there."""
    try:
        return dict(system.info(path))
    except FileNotFoundError as error:
        if cause := web.cause_if_not_gone(error):
            raise cause from None
        return None


def _head_s3(system: Any, path: str) -> dict[str, Any] | None:
    """s3fs' own `info` follows a miss with a listing, which is a second request."""
    bucket, _, key = path.rstrip("/").partition("/")
    with suppress(FileNotFoundError):
        if key:
            answer = system.call_s3("head_object", Bucket=bucket, Key=key, **system.req_kw)
            return {"type": "file", "size": answer["ContentLength"], "ETag": answer["ETag"]}
    return None


def _get_s3(url: str, start: int, size: int) -> tuple[bytes, Stamp]:
    """S3 tells the version with the bytes, but s3fs' own `cat_file` drops it."""
    from fsspec.asyn import sync

    system, path = file_system(url)
    bucket, _, key = path.partition("/")
    span = f"bytes={start}-{start + size - 1}"
    answer = system.call_s3("get_object", Bucket=bucket, Key=key, Range=span, **system.req_kw)
    try:
        data = sync(system.loop, answer["Body"].read)
    except Exception as error:
        raise TransientError(f"The download of {url} broke off: {error}") from None
    whole = answer.get("ContentRange", "").rpartition("/")[2] or len(data)
    return data, _stamp(url, {"size": int(whole), "ETag": answer["ETag"]})


def _list_s3(system: Any, path: str) -> dict[str, Any]:
    # With no prefix, s3fs would follow an empty listing with a HEAD request.
    folder, _, name = path.rpartition("/")
    if not folder:
        return system.find(path, detail=True)  # type: ignore[no-any-return]
    found: dict[str, Any] = system.find(folder, prefix=f"{name}/", detail=True)
    # An object may have the same name as the prefix of others.
    alike = system.find(folder, prefix=name, maxdepth=1, detail=True)
    if path in alike:
        found[path] = alike[path]
    return found


def _list_folders(system: Any, path: str, is_flat: bool) -> dict[str, Any]:
    """The file at a path, or all the files below it. Links are followed."""
    if (top := _info(system, path)) is None:
        return {}
    if top["type"] == "file":
        return {path: top}
    if is_flat:
        return system.find(path, detail=True)  # type: ignore[no-any-return]
    # fsspec's own `find` takes a folder that it may not list for an empty one.
    found, folders = {}, [path]
    while folders:
        folder = folders.pop()
        for entry in system.ls(folder, detail=True):
            name = entry["name"]
            info = entry if entry["type"] in ("file", "directory") else system.info(name)
            if info["type"] == "file":
                found[name] = info
            elif info["type"] != "directory":
                raise OSError(f"{name} is neither a file nor a folder")
            elif name.strip("/") != folder.strip("/"):
                folders.append(name)
    return found


def _url_of(name: str, url: str, path: str) -> str:
    """The URL of `name`, which was found by listing `url`, whose own path is `path`."""
    below = name.lstrip("/").removeprefix(path.strip("/")).removeprefix("/")
    head, tail = unchained(url)
    return f"{head.removesuffix('/')}/{below}{tail}" if below else url


def _stamp(url: str, info: Mapping[str, Any]) -> Stamp:
    facts = {re.sub("[-_]", "", name.lower()): value for name, value in info.items()}
    version = next((facts[name] for name in VERSIONS if facts.get(name) is not None), None)
    if version is None or info["size"] is None:
        raise RunError(
            f"{masked(url)} has no size, ETag or time to tell a change by. "
            "Copy it to a local file first."
        )
    if facts.get("etag"):  # adlfs quotes an ETag in some answers and not in others.
        version = '"{}"'.format(str(version).strip('"'))
    return Stamp(info["size"], 0, 0, xxhash.xxh3_64_intdigest(str(version).encode()) >> 1)


def _check_scheme(scheme: str, url: str) -> None:
    from fsspec.registry import get_filesystem_class

    try:
        get_filesystem_class(scheme)
    except ValueError:
        raise RunError(
            f"{masked(url)} has the scheme {scheme}://, which fsspec does not know."
        ) from None
    except ImportError as error:
        advice = (
            "Install the s3 extra: pip install '.[s3]'"
            if url.startswith(S3)
            else str(error).rstrip(".")
        )
        raise RunError(f"{masked(url)} needs a package for {scheme}://. {advice}.") from None


@contextmanager
def _requests(verb: str, url: str) -> Iterator[None]:
    """Say what failed in plain words. The file system has already tried again, if it could."""
    try:
        with unrecorded():  # An input is judged by its version.
            yield
    except RunError:
        raise
    except Exception as error:  # Each file system has error classes of its own.
        status = getattr(error, "status", None)
        cause = redact((str(error) or type(error).__name__).replace(url, masked(url))).rstrip(".")
        if isinstance(status, int):
            cause = f"the server answered {status} {getattr(error, 'message', '')}".strip()
        message = f"Cannot {verb} {masked(url)}: {cause}."
        if getattr(error, "errno", None) in OVERLOADED or status in (429, 502, 503, 504):
            raise TransientError(f"{message} The store is overloaded. Run again later.") from None
        if is_transient(error):
            raise TransientError(f"{message} Check the network, and the address.") from None
        if url.startswith(S3):
            message += " Check the URL, and the AWS credentials and endpoint."
        raise RunError(message) from None
