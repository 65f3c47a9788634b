"""Compiled models, kept by content. A damaged, full or read-only cache only costs time."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from foveal import files
from foveal.errors import FovealError

MAX_BYTES = 4 * 2**30
"""Beyond this size, the least recently used entries are deleted."""


def digest(*contents: bytes) -> str:
    """A name for these bytes."""
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()


@cache
def _code_digest() -> str:
    """A name for the code that turns weights into graphs."""
    package = Path(__file__).parent
    folders = ("nn", "models", "weights", "compile", "runtime/engines")
    return digest(*(path.read_bytes() for folder in folders for path in sorted((package / folder).glob("*.py"))))


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, from the cache if it has been made for this key before."""
    name = digest(repr((_code_digest(), key)).encode())[:40]
    path = files.cache_folder() / "compiled" / name
    with suppress(OSError), path.open("rb", buffering=0) as file:
        checksum, content = file.read(4), file.read()
        if checksum == _checksum(content, path):
            with suppress(OSError):
                os.utime(path)
            return content
    content = make()
    with suppress(OSError, FovealError):
        _make_room(path.parent, len(content))
        files.write(path, _checksum(content, path), content)
    return content


def _checksum(content: bytes, path: Path) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)


def _make_room(folder: Path, total: int) -> None:
    for entry in sorted(folder.glob("*"), key=os.path.getmtime, reverse=True):
        total += entry.stat().st_size
        if total > MAX_BYTES:
            entry.unlink()
