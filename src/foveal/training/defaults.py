"""The choices that a user need not make: model, input size, batch size and length."""

import math
from collections.abc import Sequence

import numpy as np

from foveal import distributed
from foveal.arrays import FloatArray
from foveal.boxes import box_area, box_sides, normalise_boxes
from foveal.card import Card, Levels, Size
from foveal.data.depth import ValueRange
from foveal.data.sample import Sample
from foveal.models.registry import lookup
from foveal.training.recipes import Recipe

DEFAULT_MODELS = {
    ("detect", "default"): "foveal-s",
    ("classify", "default"): "sk-mobilenetv3",
    ("detect", "paper"): "rfbnet300-vgg",
    ("classify", "paper"): "sknet50",
}
MAX_USUAL_SIDE = 256
"""A compact detector is fine-tuned at no more than this, unless objects are small."""
SMALL_OBJECT_PIXELS, TINY_OBJECT_PIXELS = 32, 14
"""Four objects in five should span the first of these. The input only grows past `MAX_QUICK_SIDE` for the second."""
MAX_QUICK_SIDE, MAX_SIDE = 576, 2048
CROP_SIDE = 256
MAX_ASPECT = 8
FINETUNE_LR, GENTLE_LR = 0.009, 0.006
"""For a detector whose neck is trained, and for a module of which it is unknown whether it is."""


def input_size(card: Card, samples: Sequence[Sample], *, from_file: bool) -> Size:
    """The model's own size, but smaller for many tiny images, larger for small objects, and shaped like the photos.

    Args:
        from_file: The model is a user's file, which keeps its size unless objects are too small for it.
    """
    own_size = card.preprocessing.size
    own_side, photo_sizes = math.sqrt(math.prod(own_size)), np.array([sample.size for sample in samples], float)
    photo_side = float(np.median(np.sqrt(photo_sizes.prod(1))))
    if card.task == "classify":
        side = min(own_side, max(160, photo_side)) if len(samples) >= 5000 else own_side
        return own_size if from_file and card.preprocessing.crop is None else _shaped_like(photo_sizes, side)
    architecture = lookup(card.architecture)
    if architecture.paper or not any(len(sample.boxes) for sample in samples):
        return own_size

    usual_side, small = min(MAX_USUAL_SIDE, *architecture.preprocessing.size), _small_object_side(samples)
    quick_side = MAX_QUICK_SIDE if architecture.is_real_time else 1.25 * usual_side
    needed_side = max(min(SMALL_OBJECT_PIXELS / small, quick_side), min(TINY_OBJECT_PIXELS / small, MAX_SIDE))
    if from_file and min(needed_side, photo_side) <= 1.25 * own_side:
        return own_size
    return _shaped_like(photo_sizes, min(max(needed_side, usual_side), max(photo_side, usual_side / 2)))


def _shaped_like(photo_sizes: FloatArray, side: float) -> Size:
    """A size with about the area of this square. It is square too, unless nearly all photos are wide, or tall."""
    narrow, aspect, wide = np.percentile(photo_sizes[:, 0] / photo_sizes[:, 1], [15, 50, 85])
    stretch = 1 if narrow <= 1 <= wide else math.sqrt(np.clip(aspect, 1 / MAX_ASPECT, MAX_ASPECT))
    width, height = (min(_multiple_of_32(each), 2 * MAX_SIDE) for each in (side * stretch, side / stretch))
    return width, height


def crop_side(card: Card, samples: Sequence[Sample]) -> int | None:
    """A detector with a large input learns more in a minute from crops, which must hold most objects whole."""
    size = card.preprocessing.size
    if card.task != "detect" or lookup(card.architecture).paper or not any(len(each.boxes) for each in samples):
        return None
    sides = np.concatenate([box_sides(normalise_boxes(each.boxes, each.size)) for each in samples if each.size]) * size
    side = max(CROP_SIDE, _multiple_of_32(float(np.percentile(sides.max(1), 80))))
    return side if 1.4 * math.prod(min(side, each) for each in size) <= math.prod(size) else None


def _small_object_side(samples: Sequence[Sample]) -> float:
    """The 20th percentile, as a fraction of the image. Classes weigh the same, as they do in the score."""
    boxes = np.concatenate([normalise_boxes(sample.boxes, sample.size) for sample in samples if sample.size])
    class_ids = np.concatenate([sample.class_ids for sample in samples])
    weights = 1 / np.bincount(class_ids)[class_ids]
    return float(np.percentile(np.sqrt(box_area(boxes)), 20, weights=weights, method="inverted_cdf"))


def levels(card: Card, fitted: ValueRange | None) -> Levels:
    """The mapping of deep images that was fitted to the data, unless the model has learnt one that nearly is that."""
    own = card.preprocessing.levels
    if fitted is None:
        return own if isinstance(own, tuple) else "image"
    if isinstance(own, tuple) and np.allclose(own, fitted, rtol=0, atol=0.1 * (fitted[1] - fitted[0])):
        return own
    return fitted


def batch_size(card: Card, recipe: Recipe, images: int, device: str) -> int:
    """Images per step, over all processes. On a CPU, small batches are as quick per image and give more steps."""
    per_process = (16 if card.task == "detect" else 32) * (2 if device.startswith("cuda") else 1)
    if not recipe.paper and images < 1000:
        per_process //= 2
    total = min(per_process * distributed.world_size(), images, recipe.paper.batch_size if recipe.paper else images)
    return max(total, distributed.world_size())


def epochs(card: Card, recipe: Recipe, images: int, *, finetune: bool) -> int:
    """Enough to show a small data set many times, and a large one a few."""
    if recipe.paper:
        return recipe.paper.epochs
    images_seen = (1000 if card.task == "detect" else 400) * math.sqrt(images) * (1 if finetune else 4)
    return int(np.clip(round(images_seen / images), 5, 200))


def _multiple_of_32(side: float) -> int:
    return 32 * max(1, round(side / 32))
