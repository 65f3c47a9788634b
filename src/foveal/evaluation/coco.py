"""COCO's average precision and recall, with crowds and object sizes. The figures equal those of pycocotools.

Most detections overlap no object. They are only counted, so a detection costs some tens of bytes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.boxes import box_area, box_intersection, box_iou
from foveal.data.sample import Sample
from foveal.results import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0, 1, 101)
AREA_RANGES = {"": (0, math.inf), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, math.inf)}
STANDARD_MAX_DETECTIONS = 100

Metrics = dict[str, float | None]


class _Overlaps(NamedTuple):
    """Each pair of a detection and an object of its class that reach the lowest IoU threshold, by detection."""

    detections: IntArray
    objects: IntArray
    ious: FloatArray


def max_detections_for(samples: Sequence[Sample]) -> int:
    """How many detections of one class in one image count: COCO's 100, or twice as many as denser data has objects."""
    most = max((int(np.bincount(sample.class_ids).max()) for sample in samples if len(sample.class_ids)), default=0)
    return STANDARD_MAX_DETECTIONS if most <= STANDARD_MAX_DETECTIONS else 100 * math.ceil(2 * most / 100)


def average_precision(
    samples: Sequence[Sample], results: Sequence[Detections], class_ids: Sequence[int], max_detections: int
) -> tuple[Metrics, dict[int, Metrics]]:
    """COCO's twelve figures, and AP and AP50 per class. A figure is None if there are no objects to measure it on.

    Each image's detections must be in order, best first.
    """
    scores = np.concatenate([found.scores for found in results])
    found_classes = np.concatenate([found.class_ids for found in results])
    ranks = np.concatenate([_rank_within_group(found.class_ids) for found in results])
    in_range = np.concatenate([_in_area_ranges(box_area(found.boxes.astype(float))) for found in results])
    object_classes = np.concatenate([sample.class_ids for sample in samples])
    is_crowd = np.concatenate([sample.crowd for sample in samples])
    is_required = _in_area_ranges(np.concatenate([sample.areas for sample in samples])) & ~is_crowd[:, None]

    overlaps = _find_overlaps(samples, results)
    matchable, matches = _match(overlaps, ranks, is_required, is_crowd)
    areas = np.arange(len(AREA_RANGES))[:, None]
    is_true = (matches >= 0) & is_required[matches, areas]
    is_false = (matches < 0) & in_range[matchable][:, :, None]
    in_range[matchable] = False  # what is left counts the detections that can only be false positives
    match_rows = np.full(len(scores), -1, np.int32)
    match_rows[matchable] = np.arange(len(matchable))

    order = np.lexsort([-scores, found_classes])
    order = order[ranks[order] < max_detections]
    sorted_classes = found_classes[order]
    recall_limits = (1, 10, STANDARD_MAX_DETECTIONS, max_detections)
    precision = np.full((len(class_ids), len(AREA_RANGES), len(IOU_THRESHOLDS)), np.nan)
    recall = np.full((len(recall_limits), *precision.shape), np.nan)
    for index, class_id in enumerate(class_ids):
        detections = order[slice(*np.searchsorted(sorted_classes, [class_id, class_id + 1]))]
        is_matchable = match_rows[detections] >= 0
        rows = match_rows[detections[is_matchable]]
        objects = is_required[object_classes == class_id].sum(0)
        true_positives = is_true[rows].cumsum(0)
        false_positives = is_false[rows].cumsum(0) + in_range[detections].cumsum(0)[is_matchable, :, None]
        for area in np.flatnonzero(objects):
            precision[index, area] = _mean_precision(true_positives[:, area], false_positives[:, area], objects[area])
            for limit_index, limit in enumerate(recall_limits):
                hits = is_true[rows[ranks[matchable[rows]] < limit], area]
                recall[limit_index, index, area] = hits.sum(0) / objects[area]

    overall = {"ap": _mean(precision[:, 0]), "ap50": _mean(precision[:, 0, 0]), "ap75": _mean(precision[:, 0, 5])}
    overall |= {f"ap{size}": _mean(precision[:, area]) for area, size in enumerate(AREA_RANGES)}
    overall |= {f"ar{limit}": _mean(recall[index, :, 0]) for index, limit in enumerate(recall_limits[:3])}
    overall |= {f"ar{size}": _mean(recall[-1, :, area]) for area, size in enumerate(AREA_RANGES) if size}
    per_class = {
        class_id: {"ap": _mean(precision[index, 0]), "ap50": _mean(precision[index, 0, :1])}
        for index, class_id in enumerate(class_ids)
    }
    return overall, per_class


def _rank_within_group(groups: IntArray) -> IntArray:
    """How many earlier entries have each entry's value."""
    order = groups.argsort(kind="stable")
    ranks = np.empty(len(groups), np.int32)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _in_area_ranges(areas: FloatArray) -> BoolArray:
    low, high = np.array(list(AREA_RANGES.values())).T
    return np.asarray((areas[:, None] >= low) & (areas[:, None] <= high))


def _find_overlaps(samples: Sequence[Sample], results: Sequence[Detections]) -> _Overlaps:
    parts, first_detection, first_object = [], 0, 0
    for sample, found in zip(samples, results, strict=True):
        boxes = found.boxes.astype(float)
        ious = box_iou(boxes, sample.boxes)
        if sample.crowd.any():  # a crowd's IoU is the share of the detection that it covers
            covered = box_intersection(boxes, sample.boxes[sample.crowd])
            ious[:, sample.crowd] = covered / np.maximum(box_area(boxes), 1e-12)[:, None]
        detections, objects = np.nonzero((ious >= IOU_THRESHOLDS[0]) & (found.class_ids[:, None] == sample.class_ids))
        parts.append((detections + first_detection, objects + first_object, ious[detections, objects]))
        first_detection, first_object = first_detection + len(found), first_object + len(sample.boxes)
    return _Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def _match(
    overlaps: _Overlaps, ranks: IntArray, is_required: BoolArray, is_crowd: BoolArray
) -> tuple[IntArray, IntArray]:
    """Greedy matching, for all images, classes, area ranges and IoU thresholds at once.

    Returns the detections that overlap any object, and the object that each is matched to or -1,
    in shape (detections, area ranges, thresholds).
    """
    matchable, rows = np.unique(overlaps.detections, return_inverse=True)
    matches = np.full((len(matchable), len(AREA_RANGES), len(IOU_THRESHOLDS)), -1, np.int32)
    is_taken = np.zeros((len(is_crowd), *matches.shape[1:]), bool)
    # Detections of one rank are of different images or classes, so they never compete for an object.
    by_rank = ranks[overlaps.detections].argsort(kind="stable")
    rank_starts = np.flatnonzero(np.diff(ranks[overlaps.detections[by_rank]])) + 1
    for pairs in np.split(by_rank, rank_starts) if len(by_rank) else []:
        objects, ious = overlaps.objects[pairs], overlaps.ious[pairs, None, None]
        is_open = (ious >= IOU_THRESHOLDS) & ~is_taken[objects]
        preference = np.where(is_open, ious + is_required[objects, :, None], 0)  # objects that count come first
        own_rows, starts, owners = np.unique(rows[pairs], return_index=True, return_inverse=True)
        is_best = is_open & (preference == np.maximum.reduceat(preference, starts)[owners])
        chosen = np.maximum.reduceat(np.where(is_best, objects[:, None, None], -1), starts)  # the last of a tie
        matches[own_rows] = chosen
        _, area, threshold = hit = np.nonzero(chosen >= 0)
        is_taken[chosen[hit], area, threshold] = ~is_crowd[chosen[hit]]
    return matchable, matches


def _mean_precision(true_positives: IntArray, false_positives: IntArray, objects: int) -> FloatArray:
    """The AP at each IoU threshold, from running counts of shape (detections, thresholds)."""
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    precision = np.vstack([precision, np.zeros(len(IOU_THRESHOLDS))])
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    reached = np.column_stack([np.searchsorted(recall, RECALL_POINTS) for recall in (true_positives / objects).T])
    return np.asarray(np.take_along_axis(envelope, reached, axis=0).mean(0))


def _mean(values: FloatArray) -> float | None:
    measured = values[~np.isnan(values)]
    return float(measured.mean()) if measured.size else None
