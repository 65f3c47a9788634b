"""VOC's average precision, with its inclusive pixel areas and its `difficult` objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal import boxes as geometry
from foveal.boxes import Flags, Floats
from foveal.data.sample import Sample
from foveal.results import Detections


@dataclass(frozen=True)
class Curve:
    """A class's detections, best first: their scores, whether each is right, and how many objects there were."""

    scores: Floats
    right: Flags
    objects: int

    @property
    def recall(self) -> Floats:
        return np.asarray(self.right.cumsum() / max(1, self.objects))

    @property
    def precision(self) -> Floats:
        """The best precision at each recall or beyond."""
        measured = self.right.cumsum() / np.arange(1, len(self.right) + 1)
        return np.maximum.accumulate(measured[::-1])[::-1]

    def all_points(self) -> float:
        """The area under the curve, as VOC measures AP from 2010 on."""
        return float(self.precision[self.right].sum() / self.objects)

    def eleven_points(self) -> float:
        """VOC2007's AP. Recalls are compared in whole numbers, so that exactly 0.3 reaches 0.3."""
        reached = np.searchsorted(10 * self.right.cumsum(), np.arange(11) * self.objects)
        return float(np.append(self.precision, 0)[reached].mean())


def curves(samples: Sequence[Sample], results: Sequence[Detections], shift: float = 0) -> dict[int, Curve]:
    """The curve of every class that has an object that counts. Crowds count as difficult."""
    verdicts = np.concatenate([_judge(sample, found, shift) for sample, found in zip(samples, results, strict=True)])
    scores = np.concatenate([found.scores for found in results])
    class_ids = np.concatenate([found.class_ids for found in results])
    order = np.lexsort([-scores, class_ids])
    order = order[verdicts[order] >= 0]
    objects = np.bincount(np.concatenate([sample.class_ids[~(sample.difficult | sample.crowd)] for sample in samples]))
    groups = np.split(order, np.searchsorted(class_ids[order], np.arange(1, len(objects) + 1)))
    return {
        class_id: Curve(scores[rows], verdicts[rows] > 0, count)
        for class_id, (count, rows) in enumerate(zip(objects.tolist(), groups, strict=False))
        if count
    }


def best_threshold(by_class: Sequence[Curve]) -> float | None:
    """The confidence with the best F1 over all classes, or None if nothing was found."""
    if not any(curve.right.any() for curve in by_class):
        return None
    scores = np.concatenate([curve.scores for curve in by_class])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([curve.right for curve in by_class])[order].cumsum()
    best = (hits / (np.arange(1, len(hits) + 1) + sum(curve.objects for curve in by_class))).argmax()
    return float(np.append(scores[order], 0)[best : best + 2].mean())


def _judge(sample: Sample, found: Detections, shift: float) -> Floats:
    """For each detection, best first: 1 if right, 0 if wrong, -1 if it counts for nothing."""
    verdicts = np.zeros(len(found))
    if len(found) and len(sample.boxes):
        guesses, truths = geometry.inclusive(found.boxes.astype(float) + shift), geometry.inclusive(sample.boxes)
        alike = found.class_ids[:, None] == sample.class_ids
        overlaps = geometry.iou(guesses, truths) * alike * ~sample.crowd
        nearest, hits = overlaps.argmax(1), np.flatnonzero(overlaps.max(1) > 0.5)
        if sample.crowd.any():
            covered = geometry.intersection(guesses, truths) * alike * sample.crowd
            verdicts[(covered.max(1) > 0.5 * geometry.area(guesses)) & (overlaps.max(1) <= 0.5)] = -1
        verdicts[hits[np.unique(nearest[hits], return_index=True)[1]]] = 1
        verdicts[hits[sample.difficult[nearest[hits]]]] = -1
    return verdicts
