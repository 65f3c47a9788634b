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

BUDGET = 4 * 2**30
"""Bytes. Beyond this, the entries unused for longest go."""


def digest(*paths: Path) -> str:
    """A name for these files' content."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


@cache
def _code() -> str:
    """A name for the code that turns weights into graphs."""
    package = Path(__file__).parents[1]
    return digest(
        *sorted([*package.glob("nn/*.py"), *package.glob("models/*.py"), *package.glob("runtime/engines.py")])
    )


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, from the cache if it has been made for this key before."""
    path = files.cache_folder() / "compiled" / hashlib.sha256(repr((_code(), key)).encode()).hexdigest()[:40]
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
        if total > BUDGET:
            entry.unlink()
