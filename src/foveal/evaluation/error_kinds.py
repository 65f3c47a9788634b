"""What kind of error each detection is, after TIDE (Bolya et al., 2020).

Detections are matched best first, so a detection's kind does not depend on the threshold.
"""

from enum import IntEnum

import numpy as np

from foveal.arrays import IntArray
from foveal.boxes import box_iou, inclusive_boxes
from foveal.card import Decoding
from foveal.data.sample import Sample
from foveal.evaluation import voc
from foveal.results import Detections

MIN_LOOSE_IOU = 0.1


class Kind(IntEnum):
    CORRECT, FALSE, WRONG_CLASS, LOOSE, DUPLICATE, IGNORED = range(6)


def classify_errors(sample: Sample, found: Detections, decoding: Decoding) -> tuple[IntArray, IntArray]:
    """Each detection's kind, and the row of the object that it is about, or -1."""
    verdicts = voc.match_detections(sample, found, decoding)
    if not len(found) or not len(sample.boxes):
        return np.full(len(found), Kind.FALSE), np.full(len(found), -1)
    boxes = inclusive_boxes(found.boxes.astype(float) + decoding.voc_shift)
    ious = box_iou(boxes, inclusive_boxes(sample.boxes)) * ~sample.crowd
    is_same = found.class_ids[:, None] == sample.class_ids
    own, other = ious * is_same, ious * ~is_same
    rules = {
        Kind.CORRECT: verdicts == voc.TRUE_POSITIVE,
        Kind.IGNORED: verdicts == voc.IGNORED,
        Kind.DUPLICATE: own.max(1) >= voc.IOU_THRESHOLD,
        Kind.WRONG_CLASS: other.max(1) >= voc.IOU_THRESHOLD,
        Kind.LOOSE: own.max(1) >= MIN_LOOSE_IOU,
    }
    kinds = np.select(list(rules.values()), list(rules), Kind.FALSE)
    objects = np.where(kinds == Kind.WRONG_CLASS, other.argmax(1), own.argmax(1))
    return kinds, np.where(np.isin(kinds, (Kind.FALSE, Kind.IGNORED)), -1, objects)
