"""Who is calling: the `foveal` command, or a Python program.

The command owns its process, joins torchrun's process group, and spells options as flags.
A program's process is left as it was, and its messages name Python's parameters.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_FUNCTIONS = {"eval": "evaluate", "import": "import_checkpoint"}
_command_started: float | None = None


@contextmanager
def as_command() -> Iterator[None]:
    """Within this block, the caller is the command."""
    global _command_started
    _command_started = time.monotonic()
    try:
        yield
    finally:
        _command_started = None


def is_command() -> bool:
    return _command_started is not None


def start_time() -> float:
    """The `time.monotonic()` from which a time limit counts: the command's start, or else now."""
    return _command_started or time.monotonic()


def option(name: str, value: object = None) -> str:
    """An option as the caller writes it: `--max-drop` or `max_drop`; with a value, `--size 320` or `size=320`."""
    if not is_command():
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = name.replace("_", "-")
    if value is None or value is True:
        return f"--{flag}"
    return f"--no-{flag}" if value is False else f"--{flag} {value}"


def verb(name: str) -> str:
    """A verb as the caller writes it: `foveal eval` or `foveal.evaluate`."""
    return f"`foveal {name}`" if is_command() else f"`foveal.{_FUNCTIONS.get(name, name)}`"
