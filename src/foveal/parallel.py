"""Sharing work among the threads of one process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from foveal.machine import cpu_count


def thread_map[Item, Output](
    work: Callable[[Item], Output], items: Iterable[Item], *, threads: int | None = None, ahead: int | None = None
) -> Iterator[Output]:
    """`map` on all cores, in order. It works only so many items `ahead`, so memory does not grow with their number."""
    threads = threads or cpu_count()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items, buffersize=ahead or 2 * threads)
