"""COCO's average precision and recall, with crowds and object sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal import boxes as geometry
from foveal.boxes import Floats
from foveal.data.sample import Sample
from foveal.results import Detections

_SIZES = ("", "_small", "_medium", "_large")


def average_precision(
    samples: Sequence[Sample], results: Sequence[Detections], class_ids: Sequence[int]
) -> tuple[dict[str, float | None], dict[int, dict[str, float | None]]]:
    """COCO's twelve figures, and AP and AP50 per class. A figure is None if there are no objects to measure it on."""
    from faster_coco_eval import COCO, COCOeval_faster

    truths: list[dict[str, Any]] = []
    guesses: list[dict[str, Any]] = []
    for image, (sample, found) in enumerate(zip(samples, results, strict=True)):
        truths += _rows(
            image, sample.boxes, category_id=sample.class_ids, area=sample.areas, iscrowd=sample.crowd.astype(int)
        )
        boxes = found.boxes.astype(float)
        guesses += _rows(image, boxes, category_id=found.class_ids, area=geometry.area(boxes), score=found.scores)

    def indexed(rows: list[dict[str, Any]]) -> Any:
        for number, row in enumerate(rows, 1):
            row["id"] = number
        images = [{"id": image} for image in range(len(samples))]
        return COCO({"images": images, "categories": [{"id": number} for number in class_ids], "annotations": rows})

    judge = COCOeval_faster(indexed(truths), indexed(guesses), "bbox", print_function=lambda *_: None)
    judge.evaluate()
    judge.accumulate()
    precision, recall = (
        judge.eval["precision"][..., -1],
        judge.eval["recall"],
    )  # overlap, [recall], class, size, [limit]
    overall = {"ap": _mean(precision[..., 0]), "ap50": _mean(precision[0, ..., 0]), "ap75": _mean(precision[5, ..., 0])}
    overall |= {f"ap{size}": _mean(precision[..., column]) for column, size in enumerate(_SIZES)}
    overall |= {f"ar{limit}": _mean(recall[..., 0, column]) for column, limit in enumerate((1, 10, 100))}
    overall |= {f"ar{size}": _mean(recall[..., column, -1]) for column, size in enumerate(_SIZES) if size}
    per_class = {
        number: {"ap": _mean(precision[:, :, row, 0]), "ap50": _mean(precision[0, :, row, 0])}
        for row, number in enumerate(sorted(class_ids))
    }
    return overall, per_class


def _rows(image: int, boxes: Floats, **columns: Any) -> list[dict[str, Any]]:
    values = zip(geometry.to_xywh(boxes).tolist(), *(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(("bbox", *columns), row, strict=True), image_id=image) for row in values]


def _mean(values: Floats) -> float | None:
    measured = values[values > -1]
    return float(np.mean(measured)) if measured.size else None
