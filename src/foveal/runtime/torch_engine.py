"""The PyTorch back end: the default on a GPU, and what validates during training."""

import copy
import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from foveal.boxes import Floats
from foveal.card import Card
from foveal.data.images import Pixels
from foveal.models.device import autocast, best_device
from foveal.models.fuse import fuse
from foveal.models.graph import EndToEnd
from foveal.runtime import gpu
from foveal.runtime.engines import Run, Wanted


class Torch:
    """Runs a fused copy of the network: on a GPU in float16, unless that overflows. `mixed` lets a CPU use bfloat16."""

    name = "torch"

    def __init__(self, network: nn.Module, card: Card, *, mixed: bool = False) -> None:
        self._device, self._fused, self._card, self._lock = best_device(), fuse(network), card, threading.Lock()
        self._on_gpu = self._half = self._device.type == "cuda"
        self._mixed, self._network = mixed and not self._on_gpu, self._prepare()
        width, height = card.preprocessing.size
        self.batch = max(1, min(64, (2**23 if self._on_gpu else 2**19) // (width * height)))

    def runner(self, *, many: bool) -> Run:
        return self._run

    def _prepare(self) -> Callable[[Tensor], Sequence[Tensor]]:
        network = EndToEnd(copy.deepcopy(self._fused).half() if self._half else self._fused, self._card)
        network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return gpu.Replay(network, self._device) if self._on_gpu else network

    def _run(self, images: Pixels, wanted: Wanted | None = None) -> Sequence[Floats]:
        batch = torch.from_numpy(images)
        if self._on_gpu:  # outside the lock, so that it overlaps with another thread's pass
            batch = batch.pin_memory()
        with self._lock, torch.inference_mode(), autocast(self._device, enabled=self._mixed):
            outputs = self._network(batch)
            if self._half and not torch.stack([output.isfinite().all() for output in outputs]).all():
                self._half = False
                self._network = self._prepare()
                outputs = self._network(batch)
            if self._on_gpu and wanted and self._card.task == "detect":
                outputs = gpu.survivors(outputs[0], outputs[1], wanted)
            return [output.cpu().numpy() for output in outputs]
