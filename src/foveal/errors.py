"""Errors that a user can cure. Each says what is wrong, where, and what to do about it."""

import difflib
import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

from foveal.caller import option

_TRAIN_MODULES = "filelock huggingface_hub matplotlib onnx onnx_ir onnxscript timm torch torchvision"
_OUT_OF_MEMORY = re.compile(
    r"out of memory|(failed to|can't|cannot|could not) allocate|bad_alloc|insufficient memory|can't start new thread"
    r"|could not create a primitive$",
    re.IGNORECASE,
)
"""How PyTorch, OpenVINO, ONNX Runtime, OpenCV and oneDNN report it. None of them raises `MemoryError`."""


class FovealError(Exception):
    """Bad input, such as a damaged file. The command prints it on one line and exits with status 1.

    Example:
        >>> foveal.read_image("absent.jpg")
        Traceback (most recent call last):
        foveal.errors.FovealError: absent.jpg: no such file. Check the path.
    """


class UsageError(FovealError, ValueError):
    """A wrong call, such as a mistyped name. The command prints it on one line and exits with status 2.

    Example:
        >>> foveal.create("sknet-50")
        Traceback (most recent call last):
        foveal.errors.UsageError: There is no model 'sknet-50'. Did you mean 'sknet50'?
    """


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the nearest right one."""
    names = list(choices)
    if close := difflib.get_close_matches(name, names, n=1):
        return UsageError(f"There is no {kind} {name!r}. Did you mean {close[0]!r}?")
    return UsageError(f"There is no {kind} {name!r}. Choose from: {', '.join(names)}.")


def require_range(name: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Refuse an option that is given and lies outside `low..high`."""
    if value is not None and not low <= value <= high:
        span = f"at least {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise UsageError(f"{option(name)} must be {span}, not {value}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs its extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FovealError(f'This needs the {extra} extra. Run: pip install "foveal[{extra}]"') from error


@contextmanager
def needing_torch() -> Iterator[None]:
    """Name the `train` extra if one of its libraries is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_MODULES.split():
            raise
        raise FovealError('This needs PyTorch, from the train extra. Run: pip install "foveal[train]"') from error


@contextmanager
def memory_errors(cure: str) -> Iterator[None]:
    """Turn running out of memory into a `FovealError`."""
    try:
        yield
    except FovealError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise FovealError(f"There is not enough memory for this. {cure}.") from error
        raise


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside ours."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return next(iter(text.strip().splitlines()), type(error).__name__)[:200].rstrip(".")
