"""Staying usable after `os.fork`, as under gunicorn's `--preload`. A child has none of its parent's threads.

Whatever owns a pool of threads releases it before a fork, and both processes make a new one when they need it.
"""

import os
import sys
import weakref
from typing import Protocol


class OwnsThreads(Protocol):
    def release_threads(self) -> None: ...


_owners: weakref.WeakSet[OwnsThreads] = weakref.WeakSet()
_forked_with_torch = False


def release_before_fork(owner: OwnsThreads) -> None:
    _owners.add(owner)


def has_lost_torch_threads() -> bool:
    """PyTorch's OpenMP threads cannot be released. A child that asks for them waits for ever."""
    return _forked_with_torch


def _before_fork() -> None:
    for owner in list(_owners):
        owner.release_threads()


def _in_child() -> None:
    global _forked_with_torch
    _forked_with_torch = "torch" in sys.modules


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
