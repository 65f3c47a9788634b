"""The one rule for what foveal may replace: the very path given as `out`, or a file that it wrote itself, unchanged.

A folder of results keeps a manifest with the size and checksum of each file that foveal wrote there.
Readers use it to tell those files from data.
"""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foveal import files
from foveal.caller import option
from foveal.errors import FovealError

MANIFEST = ".foveal-outputs"
_Record = tuple[str, int, int]
"""A file's name below the folder, with `/` between its parts; its size; and its CRC-32."""


class OutputFolder:
    """A folder that the user chose for results, and that may hold other files too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files_written = 0
        self._records = _read_manifest(path)

    def may_write(self, name: str) -> bool:
        path = self.path / name
        if not os.path.lexists(path):
            return True
        with suppress(OSError):
            return not path.is_symlink() and _record(name, path) in self._records
        return False

    def require_writable(self, names: list[str], chosen_by: str) -> None:
        """Stop if any of these names is taken. `chosen_by` is the option that named the folder."""
        for name in names:
            if not self.may_write(name):
                raise FovealError(
                    f"{self.path / name}: foveal did not write this file, and will not replace it. "
                    f"Move it, or choose another {option(chosen_by)}."
                )

    def write(self, name: str, content: bytes | memoryview) -> None:
        with self.atomic_path(name) as temporary:
            temporary.write_bytes(content)

    @contextmanager
    def atomic_path(self, name: str) -> Iterator[Path]:
        """As `files.atomic_path`. The file enters the manifest before it gets its name."""
        with files.atomic_path(self.path / name) as temporary:
            yield temporary
            if (record := _record(name, temporary)) not in self._records:
                with (self.path / MANIFEST).open("ab", buffering=0) as manifest:
                    manifest.write(f"\n{json.dumps(record)}".encode())  # one write, so that writers do not mix
        self.files_written += 1


def written_files(folder: str) -> set[str]:
    """The paths below `folder` that its manifest lists, if they still have the size that foveal gave them."""
    paths = set()
    for name, size, _ in _read_manifest(Path(folder)):
        path = os.path.join(folder, *name.split("/"))
        with suppress(OSError, ValueError):
            if os.path.getsize(path) == size:
                paths.add(path)
    return paths


def _record(name: str, path: Path) -> _Record:
    size = checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**20):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return Path(name).as_posix(), size, checksum


def _read_manifest(folder: Path) -> set[_Record]:
    records = set()
    with suppress(OSError), (folder / MANIFEST).open("rb") as manifest:
        for line in manifest:
            with suppress(ValueError, TypeError):  # a full disk can cut a line short
                name, size, checksum = json.loads(line)
                records.add((str(name), int(size), int(checksum)))
    return records
