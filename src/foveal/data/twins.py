"""Finding near twins: copies of an image, and neighbouring frames of a video. Scores are too high across them."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from foveal.arrays import FloatArray, ImageArray

SIDE = 12
MIN_CORRELATION = 0.97
"""Of two thumbnails' grey levels."""
MAX_DIFFERENCE = 12
"""The mean difference between two thumbnails' values, on the scale 0 to 255."""
_BLACK_LEVEL = 16
_TABLES, _BITS, _NEIGHBOURS = 12, 24, 6


def thumbnail(pixels: ImageArray) -> ImageArray:
    """The image without its black bars, which would make letterboxed photos look alike."""
    _, content = cv2.threshold(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _BLACK_LEVEL, 255, cv2.THRESH_BINARY)
    x, y, width, height = cv2.boundingRect(content)
    if 4 * width * height >= content.size:  # less than that is something bright in the dark
        pixels = pixels[y : y + height, x : x + width]
    return np.asarray(cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def find_twin_pairs(thumbnails: Sequence[ImageArray]) -> list[tuple[int, int]]:
    """Pairs of indices of near twins, the lower first. Of many twins of one image, only some are paired with it.

    It uses locality-sensitive hashing: images are sorted by a random hash, several times over, and each is compared
    only with the next few. So the time is nearly linear.
    """
    if len(thumbnails) < 2:
        return []
    colours = np.stack(thumbnails).reshape(len(thumbnails), -1, 3)
    patterns = _patterns(colours)
    rng = np.random.default_rng(0)
    pairs = []
    for _ in range(_TABLES):
        bits = patterns @ rng.standard_normal((SIDE * SIDE, _BITS), np.float32) > 0
        order = (bits @ (1 << np.arange(_BITS))).argsort(kind="stable")
        ordered = patterns[order]
        for step in range(1, _NEIGHBOURS + 1):
            close = np.flatnonzero(np.vecdot(ordered[:-step], ordered[step:]) >= MIN_CORRELATION)
            first, second = order[close], order[close + step]
            is_twin = np.abs(colours[first].astype(np.int16) - colours[second]).mean((1, 2)) <= MAX_DIFFERENCE
            pairs.append((np.minimum(first, second) * len(order) + np.maximum(first, second))[is_twin])
    return [divmod(pair, len(thumbnails)) for pair in np.unique(np.concatenate(pairs)).tolist()]


def connected_groups(pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The groups of indices that these pairs join, each in order."""
    parents: dict[int, int] = {}

    def root(index: int) -> int:
        while parents.setdefault(index, index) != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second in pairs:
        parents[root(second)] = root(first)
    groups: dict[int, list[int]] = {}
    for index in sorted(parents):
        groups.setdefault(root(index), []).append(index)
    return list(groups.values())


def _patterns(colours: ImageArray) -> FloatArray:
    """Each thumbnail's grey levels as a unit vector, so that dot products are correlations."""
    grey = colours.sum(2, dtype=np.float32)
    grey -= grey.mean(1, keepdims=True) - 0.5  # the half gives a blank image a direction too
    return np.asarray(grey / np.linalg.norm(grey, axis=1, keepdims=True))
