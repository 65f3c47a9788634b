"""From a graph's outputs for one image to its result."""

from collections.abc import Sequence

import numpy as np

from foveal import boxes as geometry
from foveal.boxes import Floats
from foveal.card import Card, Decoding, Size
from foveal.results import Classification, Detections, Result


def decode(outputs: Sequence[Floats], size: Size, card: Card, decoding: Decoding) -> Result:
    if card.task == "classify":
        order = np.argsort(-outputs[0], kind="stable")
        return Classification(outputs[0][order], order, card.classes)
    relative, scores = outputs[:2]
    above = np.flatnonzero(scores > decoding.conf)
    rows, class_ids = np.divmod(above, scores.shape[1])
    found = Detections(scores.take(above), class_ids, card.classes, relative[rows] * np.array(size * 2, np.float32))
    found = without_duplicates(found, decoding)
    boxes = geometry.clip(found.boxes, size)
    return Detections(found.scores, found.class_ids, card.classes, boxes)[geometry.area(boxes) > 0]


def without_duplicates(found: Detections, decoding: Decoding) -> Detections:
    boxes = geometry.inclusive(found.boxes) if decoding.inclusive else found.boxes
    return found[geometry.suppress(boxes, found.scores, found.class_ids, overlap=decoding.iou, limit=decoding.limit)]
