"""Timing contenders in turn, each in a process of its own, so that their memory and threads stay apart.

This file is also those processes' program. It uses the standard library alone, so it runs in a peer's environment too.
"""

import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

Work = Callable[[list[str]], object]
"""Takes image files to their results."""


class Contender(NamedTuple):
    """`factory`, written `module:function`, takes the `arguments` and returns the `Work` to time."""

    name: str
    factory: str
    arguments: dict[str, Any]
    python: str = sys.executable


class Timing(TypedDict):
    """One contender's speed, from image file to result.

    Attributes:
        ms, ms_quartiles: The median and the quartiles of one image's milliseconds.
        per_second: Images a second, for a list of them.
        peak_mb: The process's peak memory, on Linux.

    Example:
        >>> list(foveal.Timing.__annotations__)
        ['name', 'ms', 'ms_quartiles', 'per_second', 'peak_mb']
    """

    name: str
    ms: float
    ms_quartiles: list[float]
    per_second: float
    peak_mb: int | None


def compare(
    contenders: Sequence[Contender], photos: Sequence[str], *, rounds: int = 7, seconds: float = 0.3
) -> list[Timing]:
    """Time each contender.

    In every round, each contender has `seconds` for single images and as long for all the photos at once.
    """
    with ExitStack() as stack:
        workers = []
        for contender in contenders:
            with _start(contender, photos) as rehearsal:  # fills caches, so that compiling counts for no one's memory
                _ask(rehearsal, 0)
            workers.append(stack.enter_context(_start(contender, photos)))
            _ask(workers[-1], 0)
        turns = [[_ask(worker, seconds) for worker in workers] for _ in range(rounds)]
    rows = []
    for contender, replies in zip(contenders, zip(*turns, strict=True), strict=True):
        low, median, high = statistics.quantiles([each for reply in replies for each in reply["ms"]], n=4)
        rate = statistics.median(reply["per_second"] for reply in replies)
        rows.append(
            Timing(
                name=contender.name,
                ms=round(median, 3),
                ms_quartiles=[round(low, 3), round(high, 3)],
                per_second=round(rate, 1),
                peak_mb=replies[-1]["peak_mb"],
            )
        )
    return rows


def _start(contender: Contender, photos: Sequence[str]) -> subprocess.Popen[str]:
    worker = subprocess.Popen(
        [contender.python, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    print(json.dumps([contender.factory, contender.arguments, photos]), file=worker.stdin, flush=True)
    return worker


def _ask(worker: subprocess.Popen[str], seconds: float) -> Any:
    assert worker.stdout
    print(seconds, file=worker.stdin, flush=True)
    if not (reply := worker.stdout.readline()):
        raise ChildProcessError("a timed process ended early")
    time.sleep(0.05)  # its idle threads spin for a moment
    return json.loads(reply)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a contender prints is no reply
    factory, arguments, photos = json.loads(sys.stdin.readline())
    module, _, function = factory.partition(":")
    work: Work = getattr(importlib.import_module(module), function)(**arguments)
    for line in sys.stdin:
        singles = _repeat(lambda turn: work([photos[turn % len(photos)]]), float(line), least=3)[1:]
        bulk = _repeat(lambda _: work(photos), float(line), least=1)
        reply = {"ms": [1000 * each for each in singles], "per_second": len(photos) / statistics.mean(bulk)}
        print(json.dumps(reply | {"peak_mb": peak_megabytes()}), file=replies, flush=True)


def _repeat(call: Callable[[int], object], seconds: float, least: int) -> list[float]:
    times: list[float] = []
    while len(times) < least or sum(times) < seconds:
        began = time.perf_counter()
        call(len(times))
        times.append(time.perf_counter() - began)
    return times


def peak_megabytes() -> int | None:
    """This process's largest resident size, on Linux. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return round(int(found[1]) / 1024) if found else None


if __name__ == "__main__":
    _serve()
