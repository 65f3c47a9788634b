"""Where foveal writes, and how: always to a temporary name, then renamed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from foveal.caller import option
from foveal.errors import FovealError, first_line

StrPath = str | os.PathLike[str]

MODEL_FILE, CHECKPOINT_FILE = "model.safetensors", "checkpoint.safetensors"
REPORT_FILE = "report.html"
FIGURE_FILES = ("metrics.csv", "curves.png", "confusion.png", "precision-recall.png", "samples.jpg", REPORT_FILE)
RUN_FILES = (MODEL_FILE, CHECKPOINT_FILE, *FIGURE_FILES)
"""What training leaves in a run's folder."""
_PARTIAL = ".partial-"


def cache_folder() -> Path:
    """The one folder that foveal keeps for itself. `FOVEAL_CACHE` moves it."""
    return Path(os.environ.get("FOVEAL_CACHE") or platformdirs.user_cache_dir("foveal"))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. Otherwise `path` stays as it was."""
    temporary = path.with_name(f"{_PARTIAL}{os.urandom(6).hex()}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise FovealError(
            f"{path}: cannot be written ({first_line(error)}). Free space or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed process left in a folder that this one has locked."""
    for path in folder.glob(f"{_PARTIAL}{'[0-9a-f]' * 12}*"):
        path.unlink(missing_ok=True)


def write(path: Path, *parts: bytes | memoryview, durable: bool = False) -> None:
    """Write a file atomically. A durable one also survives a power cut."""
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.writelines(parts)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[StrPath], name: str = "out") -> None:
    """Stop if an output is one of the inputs, under any name. `name` is the option that chose the outputs."""
    existing = {_identity(path): path for path in outputs if os.path.exists(path)}
    for path in inputs if existing else []:
        if os.path.exists(path) and (clash := existing.get(_identity(path))):
            raise FovealError(f"{clash}: this is an input, and would be overwritten. Choose another {option(name)}.")


def _identity(path: StrPath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
