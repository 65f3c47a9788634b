"""The PyTorch back end: the default on a GPU, and what validates during training."""

import threading
from collections.abc import Sequence

import torch
from torch import nn

from foveal.boxes import Floats
from foveal.card import Card
from foveal.data.images import Pixels
from foveal.models.device import autocast, best_device
from foveal.models.fuse import fuse
from foveal.models.graph import EndToEnd
from foveal.runtime.engines import Run


class Torch:
    """Runs a fused copy of the network. `mixed` allows 16-bit arithmetic; by default a GPU has it and a CPU not."""

    name = "torch"

    def __init__(
        self, network: nn.Module, card: Card, *, device: torch.device | None = None, mixed: bool | None = None
    ) -> None:
        self._device = device or best_device()
        self._mixed = self._device.type == "cuda" if mixed is None else mixed
        self._network = EndToEnd(fuse(network), card).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._lock = threading.Lock()
        width, height = card.preprocessing.size
        self.batch = max(1, min(64, (2**22 if self._device.type == "cuda" else 2**19) // (width * height)))

    def runner(self, *, many: bool) -> Run:
        return self._run

    def _run(self, images: Pixels) -> Sequence[Floats]:
        batch = torch.from_numpy(images)
        if self._device.type == "cuda":
            batch = batch.pin_memory().to(self._device, non_blocking=True)
        with self._lock, torch.inference_mode(), autocast(self._device, enabled=self._mixed):
            return [output.cpu().numpy() for output in self._network(batch)]
