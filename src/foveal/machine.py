"""What this process may use: cores, memory and a GPU. Nothing else in foveal asks the machine."""

import ctypes
import importlib.util
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from foveal import distributed, forking
from foveal.caller import option
from foveal.errors import FovealError, UsageError, first_line, require_range
from foveal.progress import log

MAX_THREADS = 1024
_CGROUP_ROOT, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_thread_limits: list[int] = []


def cpu_count() -> int:
    """This process's share of the cores, within a container's quota, or the number that `using_threads` has set."""
    if _thread_limits:
        return _thread_limits[-1]
    cores = min(os.process_cpu_count() or 1, _cpu_quota())
    return max(1, math.ceil(cores) // distributed.local_world_size())


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Within this block, all of foveal's work in this process uses so many threads. None changes nothing."""
    require_range("threads", threads, 1, MAX_THREADS)
    with ExitStack() as restore:
        if threads is not None:
            _thread_limits.append(threads)
            restore.callback(_thread_limits.remove, threads)
        yield


def memory_bytes() -> int:
    """This process's share of the memory, within a container's limit."""
    import psutil

    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    total: int = min(psutil.virtual_memory().total, *(int(limit) for limit in limits if limit != "max"), sys.maxsize)
    return total // distributed.local_world_size()


@cache
def _cpu_quota() -> float:
    quotas = [text.split() for text in _cgroup_values("", "cpu.max")]
    version_1 = _cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us")
    quotas += map(list, zip(*version_1, strict=False))
    return min((int(quota) / int(period) for quota, period in quotas if quota.isdecimal()), default=math.inf)


def _cgroup_values(controller: str, name: str) -> Iterator[str]:
    """A Linux setting in this process's control group and in each above it. Version 2 has no controller folders."""
    try:
        memberships = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError):
                    yield (_CGROUP_ROOT / controller / folder / name).read_text().strip()


@contextmanager
def torch_threads(threads: int | None = None) -> Iterator[None]:
    """Within this block PyTorch keeps to a container's quota, and under torchrun uses more than its one thread."""
    import torch

    before = torch.get_num_threads()
    wanted = threads or (cpu_count() if distributed.world_size() > 1 or _thread_limits else min(before, cpu_count()))
    if forking.has_lost_torch_threads():
        wanted = 1
    with ExitStack() as restore:
        if wanted != before:
            torch.set_num_threads(wanted)
            restore.callback(torch.set_num_threads, before)
        yield


def cuda_device() -> str | None:
    """This process's NVIDIA GPU, if PyTorch can run on it."""
    if not _has_cuda_driver() or not importlib.util.find_spec("torch"):  # importing it outlasts most predictions
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    processes, gpus = distributed.local_world_size(), torch.cuda.device_count()
    if processes > gpus:
        raise FovealError(f"This machine has {gpus} GPUs for {processes} processes. Start one process for each GPU.")
    index = distributed.local_rank() if distributed.world_size() > 1 else torch.cuda.current_device()
    return f"cuda:{index}" if _runs_kernels(index) else None


def gpu_for(device: str) -> str | None:
    """The GPU that `device` means, or None for the CPU. `auto` takes an NVIDIA GPU if there is one."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", str(device)):
        raise UsageError(f"{option('device')} takes auto, cpu, cuda, cuda:N or mps, not {device!r}.")
    if (device := str(device)) in ("auto", "cpu"):
        return cuda_device() if device == "auto" else None
    import torch

    if device == "cuda" and (gpu := cuda_device()):
        return gpu
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] + ["mps"] * torch.backends.mps.is_available()
    if device not in gpus:
        raise FovealError(f"PyTorch finds no {device} here. Choose from: {', '.join(['cpu', *gpus])}.")
    return device


def training_device(device: str = "auto") -> str:
    """By default an NVIDIA GPU, Apple's GPU or the CPU. Apple's cannot be shared among processes."""
    import torch

    if device != "auto":
        return gpu_for(device) or "cpu"
    has_mps = torch.backends.mps.is_available() and distributed.world_size() == 1
    return cuda_device() or ("mps" if has_mps else "cpu")


@cache
def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def _runs_kernels(index: int) -> bool:
    """PyTorch calls a GPU available even if its wheel has no kernels for it."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        log(f"PyTorch cannot run on this GPU ({first_line(error)}), so the CPU is used.")
        return False
    return True
