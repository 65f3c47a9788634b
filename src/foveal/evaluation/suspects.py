"""Labels that are probably wrong: where a model is sure of something else, or sees nothing of them."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.boxes import box_area, box_intersection, box_iou
from foveal.data.sample import Sample
from foveal.results import Detections, Result

_MIN_SCORE = 0.02
_SPURIOUS_WEIGHT = 0.15
"""A model misses real objects far more often than it invents them, so its silence is weak evidence."""


class Suspect(NamedTuple):
    """An image's likeliest label error.

    Attributes:
        kind: `missing` for an object without a label, `wrong class`, or `spurious` for a label without an object.
        box: x1, y1, x2, y2. A classifier's suspects have none.
        label, predicted: The class that the label gives, and the one that the model sees.
        score: How strong the evidence is. It only serves to rank.

    Example:
        >>> foveal.evaluate("run", "my-photos").suspects[0].kind in ("missing", "wrong class", "spurious")
        True
    """

    source: str
    kind: Literal["missing", "wrong class", "spurious"]
    box: list[float] | None
    label: str | None
    predicted: str | None
    score: float

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


def find_suspects(
    samples: Sequence[Sample], results: Sequence[Result], true_class_ids: IntArray | None, scored: Collection[str]
) -> list[Suspect]:
    """One for each image that has any, the likeliest first. `scored` names the classes that the model knows."""
    is_scored = np.array([name in scored for name in results[0].classes])
    found = [
        _suspect_box(sample, result, is_scored)
        if isinstance(result, Detections)
        else _suspect_class(sample, result, int(np.asarray(true_class_ids)[row]))
        for row, (sample, result) in enumerate(zip(samples, results, strict=True))
    ]
    return sorted(filter(None, found), key=lambda suspect: -suspect.score)


def _suspect_class(sample: Sample, result: Result, class_id: int) -> Suspect | None:
    is_own = result.class_ids == class_id
    if is_own.all():
        return None
    rival = int(np.argmin(is_own))
    score = (1 + result.scores[rival] - result.scores[is_own].sum()) / 2
    label, predicted = result.classes[class_id], result.classes[result.class_ids[rival]]
    return Suspect(sample.file, "wrong class", None, label, predicted, round(float(score), 4))


def _suspect_box(sample: Sample, everything: Detections, is_scored: BoolArray) -> Suspect | None:
    found = everything[: max(1, int((everything.scores > _MIN_SCORE).sum()))]
    ious, is_same = box_iou(found.boxes, sample.boxes), found.class_ids[:, None] == sample.class_ids
    shared = box_intersection(found.boxes, sample.boxes) / np.maximum(box_area(found.boxes), 1e-9)[:, None]
    # How far a label of its own class accounts for each detection, as the same object or as a part of it.
    explained = (
        (np.maximum(2 * ious, shared**2 * np.where(sample.crowd, 1, 0.6)) * is_same).max(1, initial=0).clip(0, 1)
    )
    unexplained = found.scores * (1 - explained)
    support = (found.scores[:, None] * is_same * (ious > 0.4)).max(0, initial=0)
    is_judged = is_scored[sample.class_ids] & ~sample.crowd & ~sample.difficult

    candidates = []

    def add(kind: Any, score: float, box: FloatArray, label: int | None, predicted: int | None) -> None:
        names = (None if class_id is None else found.classes[class_id] for class_id in (label, predicted))
        corners = box.astype(float).round(1).tolist()
        candidates.append(Suspect(sample.file, kind, corners, next(names), next(names), round(float(score), 4)))

    rivalry = (1.3 * unexplained[:, None] - support) * (ious >= 0.5) * ~is_same * is_judged
    if rivalry.max(initial=0) > 0:
        row, column = divmod(int(rivalry.argmax()), len(sample.boxes))
        add("wrong class", rivalry.max(), sample.boxes[column], sample.class_ids[column], found.class_ids[row])
    # A second guess at a labelled object is no missing label.
    missing = unexplained * (1 - (ious * (ious >= 0.5) * np.minimum(1, 3 * support)).max(1, initial=0))
    if len(found):
        best = int(missing.argmax())
        add("missing", missing[best], found.boxes[best], None, found.class_ids[best])
    if is_judged.any():
        unseen = _SPURIOUS_WEIGHT * (1 - support) ** 8 * is_judged
        add("spurious", unseen.max(), sample.boxes[unseen.argmax()], sample.class_ids[unseen.argmax()], None)
    return max(candidates, key=lambda suspect: suspect.score, default=None)
