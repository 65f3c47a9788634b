"""Walking a folder."""

import os
from collections.abc import Iterable, Iterator

from foveal import outputs
from foveal.files import CHECKPOINT_FILE, RUN_FILES

_HIDDEN = (".", "__MACOSX", "__pycache__", "@eaDir", "~$")


def walk(root: str, depth: int = 32, *, skip_outputs: bool = True) -> Iterator[str]:
    """Every file under `root` in sorted order, but for hidden files, system clutter and foveal's output.

    A folder that is locked or too deep to enter is given itself, with a separator at its end.
    """
    seen: set[str] = set()
    own_output: set[str] = set()

    def visit(folder: str, left: int) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in seen:  # a link back to a folder above
            return
        with os.scandir(folder) as scan:
            entries = {entry.name: entry for entry in scan}
        if skip_outputs and outputs.MANIFEST in entries:
            own_output.update(outputs.written_files(folder))
        if skip_outputs and CHECKPOINT_FILE in entries:
            own_output.update(os.path.join(folder, name) for name in RUN_FILES)
        seen.add(real)
        for name in sorted(name for name in entries if not name.startswith(_HIDDEN)):
            entry = entries[name]
            if entry.path in own_output:
                continue
            if not entry.is_dir():
                if entry.is_file() or not os.path.exists(entry):  # not a pipe or a device, which would block
                    yield entry.path
            elif left and os.access(entry, os.R_OK | os.X_OK):
                yield from visit(entry.path, left - 1)
            else:
                yield entry.path + os.sep
        seen.remove(real)

    return visit(root, depth)


def with_suffix(paths: Iterable[str], *suffixes: str) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def stem(path: str) -> str:
    return path.rpartition(os.sep)[2].rpartition(".")[0]


def folder_of(path: str) -> str:
    """As `os.path.dirname` for a normalised path, and several times quicker."""
    return path.rpartition(os.sep)[0]
