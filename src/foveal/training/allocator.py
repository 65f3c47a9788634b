"""Keeping freed memory during training. By default glibc unmaps each large block, and every step maps it again."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
"""glibc cannot report its settings. These are the ones that it reaches by itself once large blocks are freed."""


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Afterwards the memory goes back to the system. A process with its own settings for malloc is left alone."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] != "glibc" or is_tuned:
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        for setting, value in _KEEPING.items():
            libc.mallopt(setting, value)
        yield
    finally:
        for setting, value in _USUAL.items():
            libc.mallopt(setting, value)
        libc.malloc_trim(0)
