"""Box geometry on NumPy arrays. A box is a row of x1, y1, x2, y2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def sides(boxes: Floats) -> Floats:
    """Widths and heights, shape (N, 2)."""
    return boxes[:, 2:] - boxes[:, :2]


def area(boxes: Floats) -> Floats:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersection(first: Floats, second: Floats) -> Floats:
    """The area that each of N boxes shares with each of M, shape (N, M)."""
    width = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    height = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    return np.asarray(width.clip(0) * height.clip(0))


def iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union of each of N boxes with each of M, shape (N, M)."""
    shared = intersection(first, second)
    return np.asarray(shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-12))


def inclusive(boxes: Floats) -> Floats:
    """Grow boxes by their last row and column of pixels, as VOC measures them."""
    return boxes + np.array([0, 0, 1, 1], boxes.dtype)


def clip(boxes: Floats, size: tuple[float, float]) -> Floats:
    """Confine boxes to an image of this width and height."""
    return np.minimum(np.maximum(boxes, 0), np.array(size * 2, boxes.dtype))


def to_xywh(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2], sides(boxes)], axis=1)


def suppress(boxes: Floats, scores: Floats, class_ids: Integers, *, overlap: float, limit: int) -> Integers:
    """Greedy non-maximum suppression within each class. Returns the best `limit` survivors' rows, best first."""
    import cv2

    order = np.argsort(-scores, kind="stable")
    # A box is only ever dropped for a better one, so the best few decide the result once enough of them survive.
    count = 2 * limit
    while len(order) > 1:
        best = order[:count]
        rectangles = to_xywh(boxes[best].astype(np.float64))
        rectangles[:, 0] += class_ids[best] * (np.ptp(boxes[best]) + 1.0)  # classes side by side never overlap
        ranks = np.arange(len(best), 0, -1, dtype=np.float32)
        kept = np.asarray(cv2.dnn.NMSBoxes(rectangles, ranks, 0, overlap), np.intp)  # type: ignore[arg-type]
        if len(kept) >= limit or count >= len(order):
            return best[kept[:limit]]
        count *= 3
    return order
