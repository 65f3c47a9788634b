"""Box geometry on NumPy arrays. A box is a row of x1, y1, x2, y2, and a size is a width and a height."""

import numpy as np

from foveal.arrays import FloatArray


def box_sides(boxes: FloatArray) -> FloatArray:
    """Widths and heights, shape (N, 2)."""
    return boxes[:, 2:] - boxes[:, :2]


def box_area(boxes: FloatArray) -> FloatArray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def box_intersection(first: FloatArray, second: FloatArray) -> FloatArray:
    """The area that each of N boxes shares with each of M, shape (N, M)."""
    width = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    height = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    return np.asarray(width.clip(0) * height.clip(0))


def box_iou(first: FloatArray, second: FloatArray) -> FloatArray:
    """Intersection over union of each of N boxes with each of M, shape (N, M)."""
    intersection = box_intersection(first, second)
    union = box_area(first)[:, None] + box_area(second) - intersection
    return np.asarray(intersection / np.maximum(union, 1e-12))


def inclusive_boxes(boxes: FloatArray) -> FloatArray:
    """Grow boxes by their last row and column of pixels, as VOC measures them."""
    return boxes + np.array([0, 0, 1, 1], boxes.dtype)


def clip_boxes(boxes: FloatArray, size: tuple[float, float]) -> FloatArray:
    """Confine boxes to an image of this size."""
    return np.minimum(np.maximum(boxes, 0), _corner_scale(size, boxes))


def denormalise_boxes(boxes: FloatArray, size: tuple[float, float]) -> FloatArray:
    """From fractions of an image of this size to its pixels."""
    return boxes * _corner_scale(size, boxes)


def normalise_boxes(boxes: FloatArray, size: tuple[float, float]) -> FloatArray:
    """From pixels of an image of this size to fractions of it."""
    return boxes / _corner_scale(size, boxes)


def shift_boxes(boxes: FloatArray, x: float, y: float) -> FloatArray:
    return boxes + np.array([x, y, x, y], boxes.dtype)


def xyxy_to_xywh(boxes: FloatArray) -> FloatArray:
    return np.concatenate([boxes[:, :2], box_sides(boxes)], axis=1)


def _corner_scale(size: tuple[float, float], like: FloatArray) -> FloatArray:
    width, height = size
    return np.array([width, height, width, height], like.dtype)
