"""Where foveal writes, and how: always to a temporary name, then renamed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from foveal.errors import FovealError, first_line

StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    """The one folder that foveal keeps for itself. `FOVEAL_CACHE` moves it."""
    return Path(os.environ.get("FOVEAL_CACHE") or platformdirs.user_cache_dir("foveal"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. Otherwise `path` stays as it was."""
    temporary = path.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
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


def write(path: Path, *parts: bytes | memoryview, durable: bool = False) -> None:
    """Write a file atomically. A durable one also survives a power cut."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(parts)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[StrPath], option: str = "--out") -> None:
    """Stop if an output is one of the inputs, under any name."""
    existing = {_identity(path): path for path in outputs if os.path.exists(path)}
    for path in inputs if existing else []:
        if os.path.exists(path) and (clash := existing.get(_identity(path))):
            raise FovealError(f"{clash}: this is an input, and would be overwritten. Choose another {option}.")


def _identity(path: StrPath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
