"""The PyTorch back end: the default on a GPU, and what validates during training."""

import copy
import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from foveal import machine
from foveal.amp import autocast
from foveal.arrays import FloatArray, ImageArray
from foveal.card import Card
from foveal.compile.cuda_graphs import GraphedNetwork
from foveal.compile.cudnn import fuse_conv_relu
from foveal.compile.end_to_end import EndToEnd, fuse_for_size
from foveal.nms import MAX_CANDIDATES, Candidates, select_candidates

Outputs = Sequence[FloatArray] | Sequence[Candidates]
_CUDA_LOCK = threading.Lock()


class TorchEngine:
    """Runs a fused copy of a network. On an NVIDIA GPU it computes in float16, unless that overflows.

    Args:
        amp: Let a CPU compute in bfloat16, if it can.
    """

    name = "torch"

    def __init__(
        self, network: nn.Module, card: Card, device: str, *, amp: bool = False, threads: int | None = None
    ) -> None:
        self._threads = threads
        self._device, self._card = torch.device(device), card
        self._is_cuda = self._is_half = self._device.type == "cuda"
        self._amp = amp and not self._is_cuda
        self._lock = _CUDA_LOCK if self._is_cuda else threading.Lock()
        with self._lock:
            self._fused = fuse_for_size(network, card)
            if self._is_cuda and torch.version.cuda and torch.backends.cudnn.enabled:
                fuse_conv_relu(self._fused)
            self._forward = self._prepare()
        width, height = card.preprocessing.size
        images = (2**23 if self._is_cuda else 2**19) // (width * height)
        self.batch_size = min(64, images - images % 8 or images) or 1

    def runner(self, *, throughput: bool) -> Callable[[ImageArray, float], Outputs]:
        return self._run

    def _prepare(self) -> Callable[[Tensor], Sequence[Tensor]]:
        network = EndToEnd(copy.deepcopy(self._fused).half() if self._is_half else self._fused, self._card)
        network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self._is_cuda:
            return GraphedNetwork(network, self._device)
        return lambda images: network(images.to(self._device))

    def _run(self, images: ImageArray, conf: float) -> Outputs:
        batch = torch.from_numpy(np.require(images, requirements="W"))  # Pillow's arrays are read-only
        if self._is_cuda:  # outside the lock, so that it overlaps with another thread's pass
            batch = batch.pin_memory()
        with (
            self._lock,
            machine.torch_threads(self._threads),
            torch.inference_mode(),
            autocast(self._device, enabled=self._amp),
        ):
            outputs = self._forward(batch)
            if self._is_half and not sum(output.sum() for output in outputs).isfinite():  # type: ignore[union-attr]
                self._is_half = False
                self._forward = self._prepare()
                outputs = self._forward(batch)
            if self._card.task == "classify":
                return list(outputs[0].cpu().numpy())
            if self._is_cuda:
                return select_candidates_on_device(outputs[0], outputs[1], conf)
            boxes, scores = (output.cpu().numpy() for output in outputs)
        return [select_candidates(*image, conf) for image in zip(boxes, scores, strict=True)]


def select_candidates_on_device(boxes: Tensor, scores: Tensor, conf: float) -> list[Candidates]:
    """`select_candidates` for a whole batch, so that only the candidates are copied from the GPU."""
    is_candidate = scores > conf
    counts = is_candidate.sum((1, 2)).cpu().numpy()
    if counts.max() > MAX_CANDIDATES:
        best = scores.flatten(1).topk(MAX_CANDIDATES, sorted=False).indices
        is_candidate &= torch.zeros_like(is_candidate).flatten(1).scatter_(1, best, True).view_as(scores)
        counts = counts.clip(max=MAX_CANDIDATES)
    images, priors, class_ids = torch.nonzero_static(is_candidate, size=int(counts.sum())).unbind(1)
    rows = torch.column_stack([boxes[images, priors], scores[images, priors, class_ids], class_ids])
    per_image = np.split(rows.cpu().numpy(), counts.cumsum()[:-1])
    return [Candidates(part[:, :4], part[:, 4], part[:, 5].astype(np.intp)) for part in per_image]
