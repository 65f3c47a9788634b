"""What the report's script is given: tables of all objects and detections, and the photos most worth a look."""

import base64
import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any

import cv2
import numpy as np

from foveal.arrays import FloatArray
from foveal.boxes import box_area, normalise_boxes
from foveal.card import Card, Levels
from foveal.data.classes import match_classes
from foveal.data.images import ImageSource, decode_image
from foveal.data.resize import resize
from foveal.errors import FovealError
from foveal.evaluation.error_kinds import Kind, classify_errors
from foveal.evaluation.scores import Scores
from foveal.parallel import thread_map
from foveal.results import Detections

MAX_DETECTIONS, MIN_SCORE = 150_000, 0.01
"""The page holds the best detections only, and its slider stops at the weakest of them."""
MAX_PHOTOS, MAX_PHOTO_BYTES, PHOTO_SIDE = 300, 10 * 2**20, 640
MAX_SUSPECTS = 60
_AREA_LIMITS = (32**2, 96**2)
"""COCO's, between small, medium and large."""
_MISSED = -1

_OBJECT = np.dtype([("image", int), ("label", int), ("size", int), ("box", float, 4)])
_DETECTION = np.dtype([*_OBJECT.descr, ("score", float), ("kind", int), ("object", int)])
Table = np.ndarray[tuple[int], np.dtype[np.void]]


def page_data(scores: Scores, card: Card) -> dict[str, Any]:
    is_detector = scores.true_class_ids is None
    objects, detections, names = _box_tables(scores, card) if is_detector else _class_tables(scores, card)
    thresholds = [scores.per_class.get(name, {}).get("conf") for name in names]
    others = card.decoding.conf if is_detector else 0
    limits = np.array([others if threshold is None else threshold for threshold in thresholds])
    detections = detections[np.argsort(-detections["score"], kind="stable")]
    floor = min(MIN_SCORE, limits.min()) if is_detector else 0
    floor = detections["score"][MAX_DETECTIONS] if (detections["score"] > floor).sum() > MAX_DETECTIONS else floor
    detections = detections[detections["score"] > floor]

    rows = {sample.file: row for row, sample in enumerate(scores.samples)}
    suspects = [(rows[suspect.source], suspect) for suspect in scores.suspects[:MAX_SUSPECTS]]
    worst = _worst_images(objects, detections[detections["score"] > limits[detections["label"]]])
    wanted = [*chain.from_iterable(zip_longest([row for row, _ in suspects], worst[::2], worst[1::2])), *rows.values()]
    photos = dict(_photos([row for row in dict.fromkeys(wanted) if row is not None][:MAX_PHOTOS], scores, card))
    return {
        "isDetector": is_detector,
        "split": scores.split,
        "images": len(scores.samples),
        "metrics": scores.metrics,
        "interval": scores.interval,
        "unmatched": scores.unmatched,
        "floor": float(floor),
        "classes": [
            {"name": name, "conf": limit, "ap50": scores.per_class.get(name, {}).get("ap50")}
            for name, limit in zip(names, limits.tolist(), strict=True)
        ],
        "objects": _columns(objects, photos),
        "detections": _columns(detections, photos),
        "photos": photos,
        "suspects": [
            suspect.to_dict() | {"image": row, "source": None, "box": _fractions(suspect.box, scores, row)}
            for row, suspect in suspects
            if row in photos
        ],
    }


def _box_tables(scores: Scores, card: Card) -> tuple[Table, Table, list[str]]:
    names = list(scores.results[0].classes)
    is_known = np.isin(np.arange(len(names)), list(match_classes(names, card)))
    objects, detections, count = [], [], 0
    for image, (sample, everything) in enumerate(zip(scores.samples, scores.results, strict=True)):
        assert isinstance(everything, Detections)
        found = everything[everything.scores > MIN_SCORE / 10]
        counts = is_known[sample.class_ids] & ~sample.crowd & ~sample.difficult
        size = sample.size or (1, 1)
        objects.append(_rows(_OBJECT, image, sample.class_ids[counts], sample.boxes[counts], size))
        own = _rows(_DETECTION, image, found.class_ids, found.boxes, size)
        own["kind"], targets = classify_errors(sample, found, card.decoding)
        own["score"], own["object"] = (
            found.scores,
            np.append(np.where(counts, count + counts.cumsum() - 1, -1), -1)[targets],
        )
        detections.append(own[own["kind"] != Kind.IGNORED])
        count += len(objects[-1])
    return np.concatenate(objects), np.concatenate(detections), names


def _rows(dtype: np.dtype[np.void], image: int, class_ids: Any, boxes: FloatArray, size: tuple[int, int]) -> Table:
    rows = np.zeros(len(boxes), dtype)
    rows["image"], rows["label"], rows["box"] = image, class_ids, normalise_boxes(boxes, size)
    rows["size"] = np.searchsorted(_AREA_LIMITS, box_area(boxes))
    return rows


def _class_tables(scores: Scores, card: Card) -> tuple[Table, Table, list[str]]:
    """Each image is one object, with one detection: the model's best answer."""
    assert scores.true_class_ids is not None
    answers = [found.class_ids[0] for found in scores.results]
    used, labels = np.unique([scores.true_class_ids, answers], return_inverse=True)
    objects, detections = np.zeros(len(answers), _OBJECT), np.zeros(len(answers), _DETECTION)
    objects["image"] = detections["image"] = detections["object"] = np.arange(len(answers))
    objects["label"], detections["label"] = labels
    detections["score"] = [found.scores[0] for found in scores.results]
    detections["kind"] = np.where(labels[0] == labels[1], Kind.CORRECT, Kind.WRONG_CLASS)
    scored = list(scores.per_class)
    data_names = {models: scored[own] for own, models in match_classes(scored, card).items()}
    return objects, detections, [data_names.get(class_id, card.classes[class_id]) for class_id in used.tolist()]


def _worst_images(objects: Table, detections: Table) -> list[int]:
    """Images by their errors. Each class and kind of error takes its turn, so that every filter has photos."""
    is_missed = np.ones(len(objects), bool)
    is_missed[detections["object"][detections["kind"] == Kind.CORRECT]] = False
    wrong, missed = detections[detections["kind"] != Kind.CORRECT], objects[is_missed]
    weights: defaultdict[tuple[int, int], defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for image, label, kind, score in wrong[["image", "label", "kind", "score"]].tolist():
        weights[label, kind][image] += score
    for image, label in missed[["image", "label"]].tolist():
        weights[label, _MISSED][image] += 1
    rankings = [sorted(own, key=own.__getitem__, reverse=True)[:MAX_PHOTOS] for own in weights.values()]
    rankings.sort(key=len, reverse=True)
    return [image for image in dict.fromkeys(chain.from_iterable(zip_longest(*rankings))) if image is not None]


def _photos(rows: list[int], scores: Scores, card: Card) -> Iterator[tuple[int, dict[str, Any]]]:
    """As many of these as fit."""
    side, room = PHOTO_SIDE if card.task == "detect" else PHOTO_SIDE // 2, MAX_PHOTO_BYTES
    top = os.path.commonpath([os.path.dirname(os.path.abspath(sample.file)) for sample in scores.samples])
    encoded = thread_map(lambda row: _thumbnail(scores.samples[row].source, side, card.preprocessing.levels), rows)
    for row, photo in zip(rows, encoded, strict=True):
        if photo:
            if (room := room - len(photo["jpeg"])) < 0:
                return
            yield row, photo | {"name": os.path.relpath(scores.samples[row].file, top)}


def _thumbnail(source: ImageSource, side: int, levels: Levels) -> dict[str, Any] | None:
    try:
        pixels, (width, height) = decode_image(source, (side // 2, side // 2), levels)
    except FovealError:  # it was removed since it was scored
        return None
    scale = min(1, side / max(width, height), max(pixels.shape) / max(width, height))
    small = resize(pixels, (max(1, round(width * scale)), max(1, round(height * scale))))
    jpeg = cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 60])[1]
    return {"aspect": width / height, "jpeg": base64.b64encode(jpeg.data).decode()}


def _columns(table: Table, photos: dict[int, Any]) -> dict[str, Any]:
    """Boxes are only needed on the photos that the page holds, and are given by row."""
    columns = {name: table[name].tolist() for name in table.dtype.names or () if name not in ("box", "score")}
    if "score" in (table.dtype.names or ()):
        columns["score"] = (np.ceil(table["score"] * 1e4) / 1e4).tolist()  # upwards, so that `>` keeps its meaning
    shown = np.flatnonzero(np.isin(table["image"], list(photos)))
    return columns | {"box": dict(zip(shown.tolist(), table["box"][shown].round(3).tolist(), strict=True))}


def _fractions(box: list[float] | None, scores: Scores, row: int) -> list[float] | None:
    return box and normalise_boxes(np.array(box), scores.samples[row].size or (1, 1)).round(3).tolist()
