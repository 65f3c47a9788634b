"""Errors that a user can cure. Each says what is wrong, where, and what to do about it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class FovealError(Exception):
    """Bad input. The command prints it on one line and exits with status 1."""


class UsageError(FovealError, ValueError):
    """A wrong call. The command prints it on one line and exits with status 2."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the nearest right one."""
    names = list(choices)
    if close := difflib.get_close_matches(name, names, n=1):
        return UsageError(f"There is no {kind} {name!r}. Did you mean {close[0]!r}?")
    return UsageError(f"There is no {kind} {name!r}. Choose from: {', '.join(names)}.")


def require_range(option: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Refuse an option that is given and lies outside `low..high`."""
    if value is not None and not low <= value <= high:
        span = f"at least {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise UsageError(f"--{option} must be {span}, not {value}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs its extra, however foveal was installed."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        from importlib.metadata import requires

        lines = (line.partition(";") for line in requires("foveal") or [])
        packages = " ".join(f'"{package.strip()}"' for package, _, marker in lines if extra in marker)
        raise FovealError(f"This needs the {extra} extra. Run: pip install {packages}") from error


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside ours."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return next(iter(text.strip().splitlines()), type(error).__name__)[:200].rstrip(".")
