"""Non-maximum suppression (NMS), and the score threshold that comes before it."""

from typing import NamedTuple

import cv2
import numpy as np

from foveal.arrays import FloatArray, IntArray
from foveal.boxes import xyxy_to_xywh

MAX_CANDIDATES = 30_000
"""The most boxes of one image that enter NMS. Beyond that, the best are kept."""


class Candidates(NamedTuple):
    """One image's boxes that score above the threshold, before NMS. Boxes are fractions of the image."""

    boxes: FloatArray
    scores: FloatArray
    class_ids: IntArray


def select_candidates(boxes: FloatArray, scores: FloatArray, conf: float) -> Candidates:
    """Threshold a detector's output for one image: boxes of shape (P, 4) and scores of shape (P, classes)."""
    indices = np.flatnonzero(scores > conf)
    if len(indices) > MAX_CANDIDATES:
        best = np.argpartition(scores.take(indices), -MAX_CANDIDATES)[-MAX_CANDIDATES:]
        indices = indices[np.sort(best)]
    priors, class_ids = np.divmod(indices, scores.shape[1])
    return Candidates(boxes[priors], scores.take(indices), class_ids)


def batched_nms(
    boxes: FloatArray, scores: FloatArray, class_ids: IntArray, *, iou_threshold: float, max_detections: int
) -> IntArray:
    """Greedy NMS within each class. Returns the indices of the best boxes that are kept, best first."""
    if len(scores) < 2:
        return np.arange(len(scores))
    # A box is only ever dropped for a better one, so the best few decide the result once enough of them are kept.
    count = 2 * max_detections
    while True:
        best = _best_first(scores, count)
        kept = _nms_of_sorted(boxes[best], class_ids[best], iou_threshold)
        if len(kept) >= max_detections or count >= len(scores):
            return best[kept[:max_detections]]
        count *= 3


def _best_first(scores: FloatArray, count: int) -> IntArray:
    """The indices of the best `count` scores, in order, without sorting the others."""
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    indices = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]


def _nms_of_sorted(boxes: FloatArray, class_ids: IntArray, iou_threshold: float) -> IntArray:
    rectangles = xyxy_to_xywh(boxes.astype(np.float64))
    rectangles[:, 0] += class_ids * (np.ptp(boxes) + 1.0)  # each class is moved aside, so that it overlaps no other
    ranks = np.arange(len(boxes), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, ranks, 0, iou_threshold), np.intp)  # type: ignore[arg-type]
