"""The training batches. Each depends on the seed and the step alone, so a run resumes exactly."""

import itertools
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveal import distributed, machine
from foveal.arrays import FloatArray, ImageArray, IntArray
from foveal.boxes import normalise_boxes
from foveal.card import Levels, Size
from foveal.data.images import decode_image
from foveal.data.resize import resize
from foveal.data.sample import Sample
from foveal.parallel import thread_map
from foveal.training.targets import BoxTargets, Objects
from foveal.training.transforms import CLOSE_MOSAIC, Augmentation, Example, Transform, TransformContext

MAX_REPEAT_FACTOR = 8
MAX_CACHE_BYTES = 3 * 2**30
"""Of the decoded images that one machine keeps. They also take no more than a quarter of its memory."""


class Batch(NamedTuple):
    """uint8 images of shape (N, H, W, 3), their class ids or boxes, and the files that they were made from."""

    images: Tensor
    targets: Tensor | BoxTargets
    files: list[str]


class DataLoader:
    """Endless epochs, each in its own order, cut into full batches. Under torchrun, each process makes its share.

    It uses threads, since OpenCV releases Python's lock and threads share one cache of decoded images.

    Args:
        input_size: Gives the images' size at each progress of the run.
        crop: The longest side of a batch's images. Of larger ones, it gets crops.
        balance: Images of rare classes come more often, and crops show those objects more often.
        repeats: An image keeps its augmentation for this many epochs, so that features of it can be cached.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        transform: Transform,
        *,
        input_size: Callable[[float], Size],
        batch_size: int,
        seed: int,
        has_boxes: bool,
        levels: Levels = "image",
        crop: int | None = None,
        mirror: bool = True,
        colour: bool = True,
        balance: bool = False,
        repeats: int = 1,
    ) -> None:
        self.samples, self.transform, self.input_size = samples, transform, input_size
        self.batch_size, self.seed, self.has_boxes, self.repeats = batch_size, seed, has_boxes, repeats
        self.levels, self.crop = levels, crop
        shares = _repeat_factors(samples) if balance else np.ones(len(samples))
        self._share_ends = shares.cumsum() / shares.mean()
        self._augmentation = Augmentation(mirror, colour, _class_weights(samples) if balance else None)
        self._epoch_order = lru_cache(maxsize=2)(self._draw_epoch)
        width, height = input_size(1)
        self._cached_area = 2 * width * height
        self._cache: dict[int, ImageArray] = {}
        self._cache_room = min(MAX_CACHE_BYTES // distributed.local_world_size(), machine.memory_bytes() // 4)

    def prefetch(self, first_step: int, progress_at: Callable[[int], float]) -> Generator[Batch]:
        """The batches from a step on. Each is made in the background while the one before it is used."""
        requests = ((step, progress_at(step)) for step in itertools.count(first_step))
        yield from thread_map(lambda request: self.load(*request), requests, threads=1, ahead=1)

    def size_at(self, progress: float) -> Size:
        """That of a batch's images."""
        width, height = (min(side, self.crop or side) for side in self.input_size(progress))
        return width, height

    def load(self, step: int, progress: float) -> Batch:
        size, files = self.size_at(progress), set[str]()
        whole_size = None if size == self.input_size(progress) else self.input_size(progress)

        def fetch(index: int) -> Example:
            files.add(self.samples[index].file)
            return self._example(index)

        def augment(position: int) -> Example:
            epoch, place = divmod(position, len(self.samples))
            index, copy = self._epoch_order(epoch)[place].tolist()
            rng = np.random.default_rng([self.seed, 1, index, (epoch + index) // self.repeats, copy])

            def random_example() -> Example:
                return fetch(int(np.searchsorted(self._share_ends, rng.random() * self._share_ends[-1])))

            close_mosaic = progress >= CLOSE_MOSAIC
            context = TransformContext(rng, size, close_mosaic, random_example, self._augmentation, whole_size)
            return self.transform(fetch(index), context)

        positions = distributed.shard(range(step * self.batch_size, (step + 1) * self.batch_size))
        examples = list(thread_map(augment, positions, threads=min(8, machine.cpu_count())))
        images = torch.from_numpy(np.stack([example.pixels for example in examples]))
        return Batch(images, collate_boxes(examples) if self.has_boxes else collate_classes(examples), sorted(files))

    def _draw_epoch(self, epoch: int) -> IntArray:
        """A row for each place in the epoch: its sample's index, and which of that sample's repeats it is."""
        rng, count = np.random.default_rng([self.seed, 0, epoch]), len(self.samples)
        indices = np.searchsorted(self._share_ends, np.arange(count) + rng.random()).clip(max=count - 1)
        return rng.permutation(np.column_stack([indices, np.arange(count) - np.searchsorted(indices, indices)]))

    def _example(self, index: int) -> Example:
        sample = self.samples[index].with_unlabelled_as_crowds()
        assert sample.size
        pixels = self._cache.get(index)
        if pixels is None:
            width, height = sample.size
            scale = min(1, (self._cached_area / (width * height)) ** 0.5)
            size = max(1, round(width * scale)), max(1, round(height * scale))
            pixels = resize(decode_image(sample.source, size, self.levels)[0], size)
            if pixels.nbytes <= self._cache_room:
                self._cache_room -= pixels.nbytes
                self._cache[index] = pixels
        return Example(pixels, sample.class_ids, normalise_boxes(sample.boxes, sample.size), sample.crowd)


def collate_classes(examples: Sequence[Example]) -> Tensor:
    return torch.from_numpy(np.concatenate([example.class_ids for example in examples]))


def collate_boxes(examples: Sequence[Example]) -> BoxTargets:
    counts = [int((~example.crowd).sum()) for example in examples]
    most_crowds = max(int(example.crowd.sum()) for example in examples)
    shape = len(examples), max(1, *counts)
    boxes, class_ids, weights = np.zeros((*shape, 4), np.float32), np.zeros(shape, int), np.zeros(shape, np.float32)
    crowds = np.zeros((len(examples), most_crowds, 5), np.float32)
    for row, (example, count) in enumerate(zip(examples, counts, strict=True)):
        boxes[row, :count] = example.boxes[~example.crowd]
        class_ids[row, :count] = example.class_ids[~example.crowd]
        weights[row, :count] = 1
        crowds[row, : example.crowd.sum()] = np.column_stack([example.boxes, example.class_ids])[example.crowd]
    return BoxTargets(Objects(*map(torch.from_numpy, (boxes, class_ids, weights))), counts, torch.from_numpy(crowds))


def _repeat_factors(samples: Sequence[Sample]) -> FloatArray:
    """Repeat factor sampling (Gupta et al., 2019): by the square root of how rare an image's rarest class is."""
    present = [np.unique(sample.class_ids) for sample in samples]
    image_counts = np.bincount(np.concatenate(present), minlength=1).clip(1)
    factors = np.sqrt(image_counts.max() / image_counts).clip(max=MAX_REPEAT_FACTOR)
    return np.array([factors[class_ids].max(initial=1) for class_ids in present])


def _class_weights(samples: Sequence[Sample]) -> FloatArray:
    return np.asarray(np.bincount(np.concatenate([sample.class_ids for sample in samples])).clip(1) ** -0.5)
