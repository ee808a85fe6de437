"""What a file's bytes are packed in, and unpacking them."""

import re
from collections.abc import Iterator
from typing import IO, Literal

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.text import hadoop_codecs

CHUNK = MB
MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18)|(?P<workbook>PK\x03\x04|\xd0\xcf\x11\xe0)"
    rb"|(?P<Parquet>PAR1[\x00-\x08\x0e-\x1f])|(?P<Arrow>ARROW1\0\0)|(?P<Arrow_stream>\xff{4}(?s:...)\0)|(?P<Avro>Obj\x01)"
    # Text may start with these letters too, but has no control character soon after.
    rb"|(?P<ORC>ORC(?s:.){0,12}?[\x00-\x08\x0e-\x1a])"
)
TYPED = PARQUET, ARROW, ARROW_STREAM, AVRO, ORC = "Parquet", "Arrow", "Arrow stream", "Avro", "ORC"
XOPEN_FORMATS: dict[str, Literal["gz", "bz2", "xz", "zst"]] = {
    "gzip": "gz",
    "bzip2": "bz2",
    "xz": "xz",
    "zstd": "zst",
}
UNREAD = {
    b"\x89LZO\x00": "lzop",
    b"\x04\x22\x4d\x18": "LZ4 frame",
    b"\xff\x06\x00\x00sNaPpY": "Snappy frame",
    b"SEQ\x06": "Hadoop sequence",
    b"RCF\x01": "Hive RCFile",
}
"""The signatures of containers that we do not open, and must not take for text."""


def container_of(head: bytes, name: str = "") -> str:
    """Return a compression, `workbook` or one of TYPED by a file's first bytes, or else nothing.

    The name counts only for Hadoop's codecs, which have no signature.
    """
    if match := MAGIC.match(head):
        return str(match.lastgroup).replace("_", " ")
    for signature, container in UNREAD.items():
        if head.startswith(signature):
            return container
    if name.endswith(".lzo_deflate") and head.startswith(b"\x00"):
        return "LZO"
    return hadoop_codecs.codec_of(name, head)


def buffers(file: IO[bytes]) -> Iterator[bytes]:
    """The rest of a file, a megabyte at a time."""
    return iter(lambda: file.read(CHUNK), b"")


def decompressed(file: IO[bytes], container: str, name: str) -> Iterator[bytes]:
    """The content of a compressed file, in buffers."""
    from xopen import xopen

    try:
        if container in XOPEN_FORMATS:
            yield from buffers(xopen(file, "rb", threads=0, format=XOPEN_FORMATS[container]))
        elif container in hadoop_codecs.HEADS:
            yield from hadoop_codecs.unpacked(file, container)
        else:
            raise RunError(
                f"{name} is in the {container} format, which cannot be read here. Unpack it to "
                "text first, with the tool that made it or with `hadoop fs -text`."
            )
    except RunError:  # From a remote file, and no fault of its bytes.
        raise
    except Exception as error:  # Each decompressor has an error class of its own.
        raise RunError(
            f"{name} is a truncated or damaged {container} file ({error}). Copy it again."
        ) from None
