"""Content hashes, which name all stored work."""

import msgspec
import xxhash


def digest(*parts: object) -> str:
    """A hash of plain data that is the same in every process."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(parts, order="deterministic"))


def file_digest(path: str) -> str:
    state = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            state.update(chunk)
    return state.hexdigest()
