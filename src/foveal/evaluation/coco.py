"""COCO's average precision and recall, with crowds and object sizes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foveal import boxes as geometry
from foveal.boxes import Floats
from foveal.data.sample import Sample
from foveal.results import Detections

_SIZES = ("", "_small", "_medium", "_large")
_Row = dict[str, Any]
_Images = Mapping[int, list[_Row]]
"""One class's objects and detections, in each image that has any."""


def average_precision(
    samples: Sequence[Sample], results: Sequence[Detections], class_ids: Sequence[int]
) -> tuple[dict[str, float | None], dict[int, dict[str, float | None]]]:
    """COCO's twelve figures, and AP and AP50 per class. A figure is None if there are no objects to measure it on."""
    classes: defaultdict[int, defaultdict[int, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for image, (sample, found) in enumerate(zip(samples, results, strict=True)):
        boxes = found.boxes.astype(float)
        truths = _rows(sample.boxes, category_id=sample.class_ids, area=sample.areas, iscrowd=sample.crowd.astype(int))
        for row in truths + _rows(boxes, category_id=found.class_ids, area=geometry.area(boxes), score=found.scores):
            classes[row["category_id"]][image].append(row)

    # The judge visits every pair of image and class. So it gets classes of like frequency, each with its own images.
    groups: defaultdict[int, dict[int, _Images]] = defaultdict(dict)
    for number in sorted(class_ids):
        groups[len(classes[number]).bit_length()][number] = classes[number]
    precisions, recalls = zip(*map(_judge, groups.values()), strict=True)
    precision, recall = np.concatenate(precisions, 2), np.concatenate(recalls, 1)

    overall = {"ap": _mean(precision[..., 0]), "ap50": _mean(precision[0, ..., 0]), "ap75": _mean(precision[5, ..., 0])}
    overall |= {f"ap{size}": _mean(precision[..., column]) for column, size in enumerate(_SIZES)}
    overall |= {f"ar{limit}": _mean(recall[..., 0, column]) for column, limit in enumerate((1, 10, 100))}
    overall |= {f"ar{size}": _mean(recall[..., column, -1]) for column, size in enumerate(_SIZES) if size}
    per_class = {
        number: {"ap": _mean(precision[:, :, row, 0]), "ap50": _mean(precision[0, :, row, 0])}
        for row, number in enumerate(number for group in groups.values() for number in group)
    }
    return overall, per_class


def _judge(classes: Mapping[int, _Images]) -> tuple[Floats, Floats]:
    """Precision by overlap, recall, class and size; and recall by overlap, class, size and limit."""
    from faster_coco_eval import COCO, COCOeval_faster

    truths: list[_Row] = []
    guesses: list[_Row] = []
    for images in classes.values():
        for image, rows in enumerate(images.values()):
            for row in rows:
                side = guesses if "score" in row else truths
                row["id"], row["image_id"] = len(side) + 1, image
                side.append(row)
    frame = {
        "images": [{"id": image} for image in range(max(1, *map(len, classes.values())))],
        "categories": [{"id": number} for number in classes],
    }
    sides = (COCO(frame | {"annotations": rows}) for rows in (truths, guesses))
    judge = COCOeval_faster(*sides, "bbox", print_function=lambda *_: None)
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][..., -1], judge.eval["recall"]


def _rows(boxes: Floats, **columns: Any) -> list[_Row]:
    values = zip(geometry.to_xywh(boxes).tolist(), *(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(("bbox", *columns), row, strict=True)) for row in values]


def _mean(values: Floats) -> float | None:
    measured = values[values > -1]
    return float(np.mean(measured)) if measured.size else None
