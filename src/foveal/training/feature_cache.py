"""Caching a frozen encoder's features, which take about half of a training step."""

import hashlib
import math
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import torch
from torch import Tensor, nn

from foveal import distributed
from foveal.card import Size
from foveal.models.dinov2 import TOKEN_STRIDE, DINOv2Encoder

REPEATS = 4
"""An image keeps its augmentation for this many epochs, so three in four of its features come from the cache."""
MAX_BYTES = 8 * 2**30
"""Of one machine's cache. It also takes no more than a quarter of the free disk space."""


def frozen_encoder(network: nn.Module) -> DINOv2Encoder | None:
    return next((layer for layer in network.modules() if isinstance(layer, DINOv2Encoder)), None)


@contextmanager
def cached_features(encoder: DINOv2Encoder, *, images: int, size: Size, folder: Path) -> Iterator[None]:
    """Within this block, the encoder and its copies look up the features of images that they have seen.

    The cache is a nameless file in `folder`. It takes memory only while the system has it to spare, and is gone when
    the process ends.

    Args:
        images, size: How many images are worth keeping, and their largest size.
    """
    slot_bytes = 2 * encoder.channels * math.prod(math.ceil(side / TOKEN_STRIDE) for side in size)
    budget = min(MAX_BYTES, shutil.disk_usage(folder).free // 4) // distributed.local_world_size()
    with tempfile.TemporaryFile(dir=folder, prefix=".features-", buffering=0) as file:
        cache = FeatureCache(encoder.forward, file, slots=min(images, budget // slot_bytes), slot_bytes=slot_bytes)
        # A function is not copied with its module, so the EMA and the validator share this cache.
        encoder.forward = lambda images: cache(images)  # type: ignore[method-assign]
        try:
            yield
        finally:
            del encoder.forward


class FeatureCache:
    """A least-recently-used cache in a file of equal slots, keyed by each image's content.

    Features are rounded to 16 bits whether they are cached or not.
    """

    def __init__(self, compute: Callable[[Tensor], Tensor], file: IO[bytes], *, slots: int, slot_bytes: int) -> None:
        self._compute, self._file, self._slots, self._slot_bytes = compute, file, slots, slot_bytes
        self._entries: OrderedDict[bytes, tuple[int, torch.Size]] = OrderedDict()

    def __call__(self, images: Tensor) -> Tensor:
        keys = [_key(image) for image in images]
        found = {key: self._read(key) for key in keys if key in self._entries}
        missing = {key: row for row, key in enumerate(keys) if key not in found}
        if missing:
            computed = self._compute(images[list(missing.values())]).permute(0, 2, 3, 1).half().contiguous()
            for key, features in zip(missing, computed, strict=True):
                found[key] = features
                if self._slots and features.nbytes <= self._slot_bytes:
                    self._store(key, features)
        return torch.stack([found[key] for key in keys]).permute(0, 3, 1, 2).to(images.dtype)

    def _read(self, key: bytes) -> Tensor:
        """One image's features, with the channels last."""
        self._entries.move_to_end(key)
        slot, shape = self._entries[key]
        self._file.seek(slot * self._slot_bytes)
        content = bytearray(self._file.read(2 * shape.numel()))
        return torch.frombuffer(content, dtype=torch.float16).view(shape)

    def _store(self, key: bytes, features: Tensor) -> None:
        is_full = len(self._entries) == self._slots
        slot = self._entries.popitem(last=False)[1][0] if is_full else len(self._entries)
        try:
            self._file.seek(slot * self._slot_bytes)
            is_written = self._file.write(features.numpy().data) == features.nbytes
        except OSError:
            is_written = False
        if is_written:
            self._entries[key] = slot, features.shape
        else:  # the disk is full, and checkpoints need it more
            self._slots = 0
            self._entries.clear()
            self._file.truncate(0)


def _key(image: Tensor) -> bytes:
    return hashlib.sha256(image.permute(1, 2, 0).contiguous().numpy().data).digest() + repr(image.shape).encode()
