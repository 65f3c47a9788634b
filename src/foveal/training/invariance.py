"""Finding out from the data whether mirroring or colour jitter would change a class.

A linear probe on a pretrained network's features learns to tell each two classes apart.
An augmentation is used only if the probe does well on every pair, and about as well on augmented examples.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.arrays import FloatArray, ImageArray, IntArray
from foveal.boxes import box_sides, clip_boxes
from foveal.card import Levels
from foveal.compile.end_to_end import Normalise
from foveal.compile.fuse import fuse
from foveal.data.images import decode_image, image_size
from foveal.data.resize import resize
from foveal.data.sample import Sample
from foveal.parallel import thread_map
from foveal.training.transforms import COLOUR_STRENGTH, colour_jitter
from foveal.weights.networks import load_network
from foveal.weights.resolve import resolve

MAX_EXAMPLES, MAX_PER_CLASS, MIN_PER_CLASS = 480, 40, 8
MAX_CLASSES = 150
"""Of more, only the commonest are tested."""
MIN_ACCURACY = 0.75
"""A pair that the probe tells apart less well may differ by anything."""
MIN_DROPS, MIN_Z_SCORE = {"mirror": 0.2, "colour": 0.1}, 2.5
"""Of a pair's accuracy. Mirroring turns a class into another or does not, while colour jitter may only blur them."""
_OBJECT_SIZE, _PHOTO_SIZE = (64, 64), (128, 128)


class Verdict(NamedTuple):
    """Whether to use an augmentation, and if not, why."""

    is_harmless: bool
    reason: str = ""


def probe_augmentations(samples: Sequence[Sample], classes: Sequence[str], levels: Levels) -> dict[str, Verdict]:
    """The verdicts on `mirror` and on `colour`."""
    examples = _choose_examples(samples)
    if len({class_id for own in examples.values() for class_id, _ in own}) < 2:
        return {"mirror": Verdict(True), "colour": Verdict(True)}
    class_ids = np.array([class_id for own in examples.values() for class_id, _ in own])
    crops = thread_map(lambda sample: _crops(sample, [row for _, row in examples[sample]], levels), examples)
    images, rng = np.stack([crop for own in crops for crop in own]), np.random.default_rng(0)
    jittered = np.stack([colour_jitter(image, rng, COLOUR_STRENGTH) for image in images])

    file = resolve("foveal-n").read()
    extractor = nn.Sequential(Normalise(file.card), fuse(load_network(file).get_submodule("backbone")))
    plain, mirrored, recoloured = (_features(extractor, each) for each in (images, images[:, :, ::-1], jittered))
    baseline, *augmented = _leave_one_out_scores(plain, class_ids, [plain, mirrored, recoloured])
    return {
        name: _judge(baseline, scores, class_ids, classes, min_drop)
        for (name, min_drop), scores in zip(MIN_DROPS.items(), augmented, strict=True)
    }


def _choose_examples(samples: Sequence[Sample]) -> dict[Sample, list[tuple[int, int]]]:
    """As many examples of each class, from different images where there are enough. Each is a class id and its row."""
    rng, by_class = np.random.default_rng(0), defaultdict(list)
    for index in rng.permutation(len(samples)).tolist():
        sample, seen = samples[index], defaultdict[int, int](int)
        for row, class_id in enumerate(sample.class_ids.tolist()):
            if not (len(sample.crowd) and sample.crowd[row]):
                by_class[class_id].append((seen[class_id], sample, row))
                seen[class_id] += 1
    commonest = sorted(by_class, key=lambda class_id: -len(by_class[class_id]))[:MAX_CLASSES]
    kept = [class_id for class_id in commonest if len(by_class[class_id]) >= MIN_PER_CLASS]
    count = max(MIN_PER_CLASS, min(MAX_PER_CLASS, MAX_EXAMPLES // max(1, len(kept))))
    examples = defaultdict(list)
    for class_id in kept:
        for _, sample, row in sorted(by_class[class_id], key=lambda example: example[0])[:count]:
            examples[sample].append((class_id, row))
    return examples


def _crops(sample: Sample, rows: Sequence[int], levels: Levels) -> list[ImageArray]:
    """These objects with a little around them or, for a classifier, the whole image."""
    if not len(sample.boxes):
        return [resize(decode_image(sample.source, _PHOTO_SIZE, levels)[0], _PHOTO_SIZE)]
    pixels, (width, _) = decode_image(sample.source, (512, 512), levels)
    boxes = sample.boxes[list(rows)] * pixels.shape[1] / width
    margins = 0.1 * box_sides(boxes) + 1
    windows = clip_boxes(boxes + np.hstack([-margins, margins]), image_size(pixels)).round().astype(int)
    return [resize(pixels[y1:y2, x1:x2], _OBJECT_SIZE) for x1, y1, x2, y2 in windows.tolist()]


@torch.inference_mode()
def _features(extractor: nn.Module, images: ImageArray) -> FloatArray:
    """What each map holds anywhere and in each quarter, and the colours."""

    def pooled(features: Tensor) -> Tensor:
        parts = [features.mean((2, 3)), features.amax((2, 3)), features.amin((2, 3))]
        return torch.cat([*parts, functional.adaptive_avg_pool2d(features, 2).flatten(1)], dim=1)

    batches = []
    for batch in torch.from_numpy(images.copy()).split(32):
        fine, middle, coarse = extractor(batch)
        colours = functional.avg_pool2d(batch.permute(0, 3, 1, 2).float(), 4)
        colours = torch.cat([colours, colours - colours.roll(1, dims=1)], dim=1)
        batches.append(torch.cat([pooled(colours), pooled(fine), pooled(middle), coarse.mean((2, 3))], dim=1))
    return torch.cat(batches).numpy()


def _leave_one_out_scores(plain: FloatArray, class_ids: IntArray, versions: Sequence[FloatArray]) -> list[FloatArray]:
    """For each version of the examples, their class scores by a ridge regression on all other plain examples."""
    mean, deviation = plain.mean(0), plain.std(0) + 1e-3

    def kernel(features: FloatArray) -> FloatArray:
        products = ((features - mean) / deviation) @ ((plain - mean) / deviation).T
        return np.asarray(products / plain.shape[1] + 1, float)  # the one is the bias

    inverse = np.linalg.inv(kernel(plain) + 0.1 * np.eye(len(plain)))
    coefficients = inverse @ np.eye(class_ids.max() + 1)[class_ids]
    scores = []
    for similarities in map(kernel, versions):
        own_influence = np.vecdot(similarities, inverse) / inverse.diagonal()
        scores.append(similarities @ coefficients - own_influence[:, None] * coefficients)
    return scores


def _judge(
    baseline: FloatArray, augmented: FloatArray, class_ids: IntArray, classes: Sequence[str], min_drop: float
) -> Verdict:
    def is_right(scores: FloatArray) -> FloatArray:
        """Whether each example's own class beats each other one."""
        return (np.take_along_axis(scores, class_ids[:, None], 1) > scores).astype(float)

    def by_pair(values: FloatArray) -> FloatArray:
        sums = np.eye(values.shape[1])[class_ids].T @ values
        return np.asarray(sums + sums.T)

    before, after = is_right(baseline), is_right(augmented)
    counts, right = by_pair(np.ones_like(before)), by_pair(before)
    lost, gained = by_pair(before * (1 - after)), by_pair(after * (1 - before))
    tested = np.unique(class_ids).tolist()
    pairs = [(first, second) for first in tested for second in tested if first < second]

    changed = max(pairs, key=lambda pair: (lost[pair] - gained[pair]) / counts[pair])
    drop = lost[changed] - gained[changed]
    if drop >= max(min_drop * counts[changed], MIN_Z_SCORE * math.sqrt(lost[changed] + gained[changed])):
        return Verdict(False, f"it confuses {classes[changed[0]]} with {classes[changed[1]]}")
    hardest = min(pairs, key=lambda pair: right[pair] / counts[pair])
    if right[hardest] < MIN_ACCURACY * counts[hardest]:
        return Verdict(False, f"it may be all that tells {classes[hardest[0]]} from {classes[hardest[1]]}")
    return Verdict(True)
