"""VOC's average precision, with its inclusive pixel areas and its `difficult` objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.boxes import box_area, box_intersection, box_iou, inclusive_boxes
from foveal.card import Decoding
from foveal.data.sample import Sample
from foveal.results import Detections

IOU_THRESHOLD = 0.5
MIN_THRESHOLD, MIN_OBJECTS_FOR_THRESHOLD = 0.05, 20
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1


@dataclass(frozen=True)
class PrecisionRecall:
    """One class's precision-recall curve, with a point for each detection, best first.

    Attributes:
        scores, is_true_positive: Of each detection.
        objects: How many there were to find.

    Example:
        >>> curve = foveal.PrecisionRecall(np.array([0.9, 0.8]), np.array([True, False]), objects=2)
        >>> curve.recall.tolist(), curve.average_precision()
        ([0.5, 0.5], 0.5)
    """

    scores: FloatArray
    is_true_positive: BoolArray
    objects: int

    @property
    def recall(self) -> FloatArray:
        return np.asarray(self.is_true_positive.cumsum() / max(1, self.objects))

    @property
    def precision(self) -> FloatArray:
        """The best precision at each recall or beyond."""
        measured = self.is_true_positive.cumsum() / np.arange(1, len(self.scores) + 1)
        return np.maximum.accumulate(measured[::-1])[::-1]

    def at(self, conf: float) -> tuple[float | None, float]:
        """The precision and the recall of the detections that score above this. Without any, there is no precision."""
        hits = self.is_true_positive[self.scores > conf]
        return float(hits.mean()) if len(hits) else None, float(hits.sum() / self.objects)

    def average_precision(self) -> float:
        """The area under the curve, as VOC measures AP from 2010 on."""
        return float(self.precision[self.is_true_positive].sum() / self.objects)

    def eleven_point_average_precision(self) -> float:
        """VOC2007's AP. Recalls are compared in whole numbers, so that exactly 0.3 reaches 0.3."""
        reached = np.searchsorted(10 * self.is_true_positive.cumsum(), np.arange(11) * self.objects)
        return float(np.pad(self.precision, (0, 1))[reached].mean())


def precision_recall_curves(
    samples: Sequence[Sample], results: Sequence[Detections], decoding: Decoding | None = None
) -> dict[int, PrecisionRecall]:
    """The curve of every class that has an object that counts. Crowds count as difficult.

    `decoding` says whether the model follows the conventions of RFB Net's authors rather than the VOC devkit's.
    """
    decoding = decoding or Decoding()
    verdicts = np.concatenate(
        [match_detections(sample, found, decoding) for sample, found in zip(samples, results, strict=True)]
    )
    scores = np.concatenate([found.scores for found in results])
    class_ids = np.concatenate([found.class_ids for found in results])
    order = np.lexsort([-scores, class_ids])
    order = order[verdicts[order] != IGNORED]
    required = np.concatenate([sample.class_ids[~(sample.difficult | sample.crowd)] for sample in samples])
    object_counts = np.bincount(required).tolist()
    by_class = np.split(order, np.searchsorted(class_ids[order], np.arange(1, len(object_counts) + 1)))
    return {
        class_id: PrecisionRecall(scores[rows], verdicts[rows] == TRUE_POSITIVE, objects)
        for class_id, (objects, rows) in enumerate(zip(object_counts, by_class, strict=False))
        if objects
    }


def best_f1_threshold(curves: Sequence[PrecisionRecall]) -> float | None:
    """The confidence with the best F1 over all classes, or None if nothing was found."""
    if not any(curve.is_true_positive.any() for curve in curves):
        return None
    scores = np.concatenate([curve.scores for curve in curves])
    order = np.argsort(-scores, kind="stable")
    true_positives = np.concatenate([curve.is_true_positive for curve in curves])[order].cumsum()
    detections, objects = np.arange(1, len(order) + 1), sum(curve.objects for curve in curves)
    best = (2 * true_positives / (detections + objects)).argmax()
    return float(np.pad(scores[order], (0, 1))[best : best + 2].mean())  # halfway to the next detection's score


def with_best_thresholds(decoding: Decoding, curves: Mapping[str, PrecisionRecall]) -> Decoding:
    """The threshold of the best F1 over all classes and, for each class with enough objects, that of its own."""

    def best(chosen: Sequence[PrecisionRecall]) -> float | None:
        threshold = best_f1_threshold(chosen)
        return threshold and round(max(MIN_THRESHOLD, threshold), 3)

    if (overall := best(list(curves.values()))) is None:
        return decoding
    own = {name: best([curve]) for name, curve in curves.items() if curve.objects >= MIN_OBJECTS_FOR_THRESHOLD}
    return decoding.with_conf(overall).with_conf({name: conf for name, conf in own.items() if conf and conf != overall})


def match_detections(sample: Sample, found: Detections, decoding: Decoding) -> IntArray:
    """The verdict on each of an image's detections, which come best first."""
    verdicts = np.full(len(found), FALSE_POSITIVE, np.int8)
    if not len(found) or not len(sample.boxes):
        return verdicts
    boxes, truths = inclusive_boxes(found.boxes.astype(float) + decoding.voc_shift), inclusive_boxes(sample.boxes)
    same_class = found.class_ids[:, None] == sample.class_ids
    ious = box_iou(boxes, truths) * same_class * ~sample.crowd
    # The devkit accepts an IoU of exactly one half. The scoring code of RFB Net's authors does not.
    is_hit = ious.max(1) > IOU_THRESHOLD if decoding.inclusive else ious.max(1) >= IOU_THRESHOLD
    if sample.crowd.any():
        covered = box_intersection(boxes, truths) * same_class * sample.crowd
        verdicts[(covered.max(1) > IOU_THRESHOLD * box_area(boxes)) & ~is_hit] = IGNORED
    hits, objects = np.flatnonzero(is_hit), ious.argmax(1)[is_hit]
    first_hits = np.unique(objects, return_index=True)[1]
    verdicts[hits[first_hits]] = TRUE_POSITIVE
    verdicts[hits[sample.difficult[objects]]] = IGNORED
    return verdicts
