"""Finding small objects in a large photo, by looking at overlapping tiles as well as at the whole."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from foveal import boxes as geometry
from foveal.card import Decoding, Size
from foveal.results import Detections
from foveal.runtime.decode import without_duplicates

OVERLAP = 0.2
Window = tuple[int, int, int, int]


def windows(size: Size, tile: int) -> list[Window]:
    """The whole image, then its tiles, each as x1, y1, x2, y2."""

    def starts(side: int) -> list[int]:
        spare = max(0, side - tile)
        return [round(start) for start in np.linspace(0, spare, 1 + math.ceil(spare / (tile * (1 - OVERLAP))))]

    width, height = size
    tiles = [(x, y, min(x + tile, width), min(y + tile, height)) for y in starts(height) for x in starts(width)]
    return list(dict.fromkeys([(0, 0, width, height), *tiles]))


def merge(parts: Sequence[Detections], places: Sequence[Window], decoding: Decoding) -> Detections:
    """Join the windows' detections. An object that a tile's edge cuts gives way to a larger view of it."""
    frames = np.repeat(np.array(places, np.float32), [len(part) for part in parts], axis=0)
    boxes = np.concatenate([part.boxes for part in parts]) + np.tile(frames[:, :2], 2)
    scores, class_ids = (
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.class_ids for part in parts]),
    )
    margins = 0.01 * np.tile(geometry.sides(frames), 2)
    cut = ((abs(boxes - frames) <= margins) & (frames != places[0])).any(1)

    areas, keep = geometry.area(boxes), np.ones(len(boxes), bool)
    for row in np.flatnonzero(cut):
        rivals = (class_ids == class_ids[row]) & (areas > areas[row]) & (scores > scores[row] / 2)
        keep[row] = not (geometry.intersection(boxes[row : row + 1], boxes[rivals]) > 0.7 * areas[row]).any()
    found = Detections(scores, class_ids, parts[0].classes, boxes)[keep]
    return without_duplicates(found, replace(decoding, limit=decoding.limit * len(places)))
