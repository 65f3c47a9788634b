"""Messages and progress bars. Both go to stderr, and only the first of several processes shows them."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from foveal.distributed import rank


def printable(text: object) -> str:
    """Text that cannot steer a terminal: control characters in users' names are spelt out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def log(message: object) -> None:
    """Print a message, once among all processes."""
    if rank() == 0:
        log_local(message)


def log_local(message: object) -> None:
    """Print a message that only this process may know."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str, total: float | None) -> Iterator[Callable[[float, str], None]]:
    """Show a bar on a terminal. Yields a function that takes the amount done and a note."""
    if rank() or not sys.stderr.isatty() or total == 1:
        yield lambda done, note: None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False))
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as display:
        task = display.add_task(label, total=total, note="")
        yield lambda done, note: display.update(task, completed=done, note=note)


def with_progress[Item](items: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
    """Yield the items under a progress bar."""
    with progress_bar(label, total) as show:
        for done, item in enumerate(items, 1):
            show(done, str(done))
            yield item


@contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Within this block, these libraries log only their errors."""
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
