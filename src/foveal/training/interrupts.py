"""Letting a training step end before Ctrl-C or a request to terminate takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from foveal import distributed


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second one acts at once."""
    interrupted = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def handle(_number: int, _frame: object) -> None:
        if interrupted.is_set() and distributed.world_size() == 1:  # torchrun repeats the terminal's signal
            raise KeyboardInterrupt
        interrupted.set()

    previous_handlers = {number: signal.signal(number, handle) for number in signals}
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
