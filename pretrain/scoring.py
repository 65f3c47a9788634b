"""Running a detector over stored photos, and scoring its detections."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foveal.amp import autocast
from foveal.card import IMAGENET_MEAN, IMAGENET_STD
from foveal.data.sample import Sample
from foveal.evaluation.voc import PrecisionRecall, precision_recall_curves
from foveal.models.compact import CompactDetector
from foveal.results import Detections
from foveal.training.targets import Objects, concatenate
from foveal.weights.class_names import COCO
from pretrain.nms import nms
from pretrain.photos import Photo

Detect = Callable[[Tensor], Objects]
"""From stored pixels, of shape (N, side, side, 3), to detections."""


def network_input(pixels: Tensor, width: int, height: int) -> Tensor:
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=pixels.device)
    return functional.interpolate(((pixels - mean) / std).permute(0, 3, 1, 2), (height, width), mode="bilinear")


def detect_with(detector: CompactDetector, side: int, *, mirrored: bool = False) -> Detect:
    def detect(pixels: Tensor) -> Objects:
        with autocast(pixels.device):
            output = detector(network_input(pixels.flip(2) if mirrored else pixels, side, side))
        scores, places = detector.scores(output).flatten(1).topk(800)
        boxes = detector.boxes(output).take_along_dim(places[..., None] // len(COCO), dim=1).clamp(0, 1)
        if mirrored:
            boxes = torch.stack([1 - boxes[..., 2], boxes[..., 1], 1 - boxes[..., 0], boxes[..., 3]], dim=-1)
        return nms(Objects(boxes, places % len(COCO), scores), iou=0.55, limit=100)

    return detect


@torch.no_grad()
def detect_all(detect: Detect, pixels: Tensor, batch: int = 50) -> Objects:
    return concatenate(map(detect, pixels.split(batch)), dim=0)


def voc_curves(photos: Sequence[Photo], found: Objects) -> list[PrecisionRecall]:
    """The precision-recall curve of each class that the photos' labels hold."""
    samples, results = [], []
    for photo, *columns in zip(photos, *found.to("cpu"), strict=True):
        boxes, class_ids, scores = (column[columns[2] > 0].numpy() for column in columns)
        scale, difficult = np.tile(photo.size, 2), np.array(photo.difficult, bool)
        labels = np.array(photo.class_ids, int), np.reshape(photo.boxes, (-1, 4)) * scale
        samples.append(Sample(photo.file, *labels, difficult, np.zeros_like(difficult), np.zeros(len(difficult))))
        results.append(Detections(scores, class_ids, COCO, boxes * scale))
    return list(precision_recall_curves(samples, results).values())


def voc07_map(photos: Sequence[Photo], found: Objects) -> float:
    return float(np.mean([curve.eleven_point_average_precision() for curve in voc_curves(photos, found)]))
