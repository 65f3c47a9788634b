"""Replaying a whole forward pass as one CUDA graph, which saves launching each kernel from Python."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    outputs: Sequence[Tensor]


def padded_batch_size(count: int) -> int:
    """The batch size whose graph runs `count` images: a power of two up to 8, and then a multiple of 8."""
    return 1 << (count - 1).bit_length() if count <= 8 else 8 * math.ceil(count / 8)


class GraphedNetwork:
    """A network with a CUDA graph for each padded batch size. Its outputs last until its next call.

    A process can capture only one graph at a time, so callers hold a lock that all instances share.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network, self._device = network, device
        self._captures: dict[int, _Capture] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, images: Tensor) -> Sequence[Tensor]:
        batch_size = padded_batch_size(len(images))
        with torch.cuda.device(self._device):
            if batch_size not in self._captures:
                inputs = images.new_zeros(batch_size, *images.shape[1:], device=self._device)
                self._captures[batch_size] = self._capture(inputs)
            graph, inputs, outputs = self._captures[batch_size]
            inputs[: len(images)].copy_(images, non_blocking=True)
            graph.replay()
        return [output[: len(images)] for output in outputs]

    def _capture(self, inputs: Tensor) -> _Capture:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):  # cuDNN chooses its kernels, and the priors reach the device
                self._network(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        # Other threads may pin memory meanwhile, which the default error mode forbids.
        with torch.cuda.graph(graph, self._memory_pool, stream, capture_error_mode="thread_local"):
            outputs = self._network(inputs)
        return _Capture(graph, inputs, outputs)
