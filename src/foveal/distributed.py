"""Sharing work among the processes that torchrun starts.

Only the command takes part. A program that calls foveal inside its own torchrun job keeps its process group.
"""

import atexit
import os
from collections.abc import Callable, Sequence
from typing import cast

from foveal import caller
from foveal.errors import FovealError


def world_size() -> int:
    """The number of processes on all machines."""
    return int(os.environ.get("WORLD_SIZE", 1)) if caller.is_command() else 1


def rank() -> int:
    return _variable("RANK", 0)


def local_world_size() -> int:
    """The number of processes on this machine."""
    return _variable("LOCAL_WORLD_SIZE", 1)


def local_rank() -> int:
    return _variable("LOCAL_RANK", 0)


def _variable(name: str, default: int) -> int:
    return int(os.environ.get(name, default)) if world_size() > 1 else default


def init_process_group() -> None:
    """Connect to the other processes, unless that is done. NCCL carries GPU tensors where PyTorch has it."""
    import torch

    if not torch.distributed.is_initialized():
        use_nccl = torch.cuda.is_available() and torch.distributed.is_nccl_available()
        if use_nccl and local_rank() < torch.cuda.device_count():
            torch.cuda.set_device(local_rank())
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if use_nccl else "gloo")
        atexit.register(torch.distributed.destroy_process_group)


def shard[Item](items: Sequence[Item]) -> Sequence[Item]:
    """This process's share. Shares are never padded, so each item falls in exactly one."""
    return items[rank() :: world_size()]


def all_gather[Item](value: Item) -> list[Item]:
    """Every process's value, in order of rank. All processes must call this together."""
    values = [value] * world_size()
    if len(values) > 1:
        import torch

        init_process_group()
        torch.distributed.all_gather_object(values, value)
    return values


def on_rank_zero[Output](work: Callable[[], Output]) -> Output:
    """Have the first process do something, and give its result or its `FovealError` to all."""
    outcome: Output | FovealError | None
    try:
        outcome = work() if rank() == 0 else None
    except FovealError as error:
        outcome = error
    outcome = all_gather(outcome)[0]
    if isinstance(outcome, FovealError):
        raise outcome
    return cast(Output, outcome)
