"""Finding small objects in a large photo, by looking at overlapping tiles as well as at the whole."""

import math
from collections.abc import Sequence

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.boxes import box_area, box_intersection, box_iou, box_sides, inclusive_boxes, shift_boxes
from foveal.card import Decoding, Size
from foveal.results import Detections

OVERLAP = 0.2
Window = tuple[int, int, int, int]


def tile_windows(size: Size, tile: int) -> list[Window]:
    """The whole image, then its tiles, each as x1, y1, x2, y2."""

    def starts(side: int) -> list[int]:
        spare = max(0, side - tile)
        count = 1 + math.ceil(spare / (tile * (1 - OVERLAP)))
        return [round(start) for start in np.linspace(0, spare, count)]

    width, height = size
    tiles = [(x, y, min(x + tile, width), min(y + tile, height)) for y in starts(height) for x in starts(width)]
    return list(dict.fromkeys([(0, 0, width, height), *tiles]))


def merge_tiles(parts: Sequence[Detections], windows: Sequence[Window], decoding: Decoding) -> Detections:
    """Join the windows' detections by NMS. An object that a tile's edge cuts gives way to a larger view of it.

    Boxes are only compared with those of overlapping windows, so the time is linear in the number of tiles.
    """
    counts = [len(part) for part in parts]
    boxes = np.concatenate([shift_boxes(part.boxes, *window[:2]) for part, window in zip(parts, windows, strict=True)])
    scores = np.concatenate([part.scores for part in parts])
    class_ids = np.concatenate([part.class_ids for part in parts])
    found = Detections(scores, class_ids, parts[0].classes, boxes, any(part.truncated for part in parts))

    is_cut = _touches_a_tile_edge(boxes, np.repeat(np.array(windows, np.float32), counts, axis=0), windows[0])
    is_dropped = np.zeros(len(found), bool)
    duplicates: dict[int, IntArray] = {}
    indices = np.split(np.arange(len(found)), np.cumsum(counts)[:-1])
    for own, neighbours in zip(indices, _overlapping_windows(windows), strict=True):
        near = np.concatenate([indices[neighbour] for neighbour in neighbours])
        for rows in np.array_split(own, 1 + len(own) * len(near) // 2**22):  # bounds the matrices' size
            same_class = class_ids[rows, None] == class_ids[near]
            is_dropped[rows] = is_cut[rows] & (_is_part_of(found[rows], found[near]) & same_class).any(1)
            overlaps = (_iou(boxes[rows], boxes[near], decoding) > decoding.iou) & same_class
            duplicates |= {row: near[overlap] for row, overlap in zip(rows.tolist(), overlaps, strict=True)}

    kept = []
    for row in np.argsort(-scores, kind="stable").tolist():
        if not is_dropped[row]:
            kept.append(row)
            is_dropped[duplicates[row]] = True
    return found[np.array(kept, np.intp)]


def _overlapping_windows(windows: Sequence[Window]) -> list[list[int]]:
    """For each window, the indices of those that it may share an object with, itself included."""
    columns = {x: index for index, x in enumerate(sorted({window[0] for window in windows}))}
    rows = {y: index for index, y in enumerate(sorted({window[1] for window in windows}))}
    grid = {(columns[x], rows[y]): index for index, (x, y, _, _) in enumerate(windows) if index}
    # Tiles are spread evenly, so with few of them a tile can reach the next but one.
    steps = [(across, down) for across in range(-2, 3) for down in range(-2, 3)]
    neighbours = [list(range(len(windows)))]
    for (column, row), index in grid.items():
        near = (grid.get((column + across, row + down)) for across, down in steps)
        neighbours.append([0, *(other for other in near if other and _overlap(windows[index], windows[other]))])
    return neighbours


def _overlap(first: Window, second: Window) -> bool:
    return first[0] <= second[2] and second[0] <= first[2] and first[1] <= second[3] and second[1] <= first[3]


def _touches_a_tile_edge(boxes: FloatArray, windows: FloatArray, whole: Window) -> BoolArray:
    margins = 0.01 * np.tile(box_sides(windows), 2)
    is_inner_edge = windows != whole
    return np.asarray(((abs(boxes - windows) <= margins) & is_inner_edge).any(1))


def _is_part_of(found: Detections, others: Detections) -> BoolArray:
    """Whether each box lies mostly within each larger one that scores at least half as well, shape (N, M)."""
    areas = box_area(found.boxes)[:, None]
    is_inside = box_intersection(found.boxes, others.boxes) > 0.7 * areas
    return np.asarray(is_inside & (box_area(others.boxes) > areas) & (others.scores > found.scores[:, None] / 2))


def _iou(first: FloatArray, second: FloatArray, decoding: Decoding) -> FloatArray:
    return box_iou(inclusive_boxes(first), inclusive_boxes(second)) if decoding.inclusive else box_iou(first, second)
