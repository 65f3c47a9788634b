"""The stream of training batches. Each depends on the seed and the step alone, so a run resumes exactly."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveal import parallel
from foveal.boxes import Flags, Floats, Integers
from foveal.card import Size
from foveal.data.images import Pixels, read_image
from foveal.data.sample import Sample
from foveal.runtime.preprocess import resize

CACHE_BUDGET = 3 * 2**30
"""Bytes of decoded images that one machine keeps."""


class View(NamedTuple):
    """An image with its labels. Boxes are fractions of it."""

    pixels: Pixels
    class_ids: Integers
    boxes: Floats
    crowd: Flags


class Draw(NamedTuple):
    """What an augmentation works with. `another` gives a random further image; `progress` runs from 0 to 1."""

    random: np.random.Generator
    size: Size
    progress: float
    another: Callable[[], View]


Augment = Callable[[View, Draw], View]


class Target(NamedTuple):
    """One image's labels, on the device. `crowds` are regions that are neither object nor background."""

    class_ids: Tensor
    boxes: Tensor
    crowds: Tensor


class Batch(NamedTuple):
    images: Tensor
    targets: list[Target]
    files: list[str]


class Stream:
    """Endless epochs, each in its own order, cut into full batches. Under torchrun, each process makes its share.

    Args:
        detail: Images are kept with about this many pixels, if they have more.
    """

    def __init__(self, samples: Sequence[Sample], augment: Augment, *, batch: int, seed: int, detail: int) -> None:
        self.samples, self.augment, self.batch, self.seed, self.detail = samples, augment, batch, seed, detail
        self._cache: dict[int, Pixels] = {}
        self._room = CACHE_BUDGET // parallel.neighbours()

    def make(self, step: int, size: Size, progress: float, device: torch.device) -> Batch:
        files: list[str] = []

        def one(position: int) -> View:
            random = np.random.default_rng([self.seed, 1, position])
            epoch, place = divmod(position, len(self.samples))

            def fetch(row: int) -> View:
                files.append(self.samples[row].file)
                return self._view(row)

            draw = Draw(random, size, progress, lambda: fetch(int(random.integers(len(self.samples)))))
            return self.augment(fetch(int(_order(self.seed, epoch, len(self.samples))[place])), draw)

        views = list(parallel.ordered_map(one, parallel.shard(range(step * self.batch, (step + 1) * self.batch))))
        images = torch.from_numpy(np.stack([view.pixels for view in views]))
        return Batch(images.to(device), [_target(view, device) for view in views], sorted(set(files)))

    def _view(self, row: int) -> View:
        sample = self.samples[row]
        assert sample.size
        pixels = self._cache.get(row)
        if pixels is None:
            scale = min(1, (self.detail / (sample.size[0] * sample.size[1])) ** 0.5)
            size = max(1, round(sample.size[0] * scale)), max(1, round(sample.size[1] * scale))
            pixels = resize(read_image(sample.source, size)[0], size)
            if pixels.nbytes <= self._room:
                self._room -= pixels.nbytes
                self._cache[row] = pixels
        return View(pixels, sample.class_ids, sample.boxes / (sample.size * 2), sample.crowd)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> Integers:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _target(view: View, device: torch.device) -> Target:
    boxes = view.boxes.astype(np.float32)
    parts = view.class_ids[~view.crowd] if len(boxes) else view.class_ids, boxes[~view.crowd], boxes[view.crowd]
    return Target(*(torch.from_numpy(part).to(device) for part in parts))
