"""Model-made labels: DETR's and foveal-l's detections, calibrated and fused."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torchvision.ops import box_convert

from foveal.training.box_ops import pairwise_iou
from foveal.training.targets import Objects, concatenate
from foveal.weights.class_names import COCO, COCO_IDS
from pretrain.loader import LOW_RESOLUTION
from pretrain.nms import nms, same_class_iou, top
from pretrain.photos import MAX_OBJECTS, Photo, padded_labels
from pretrain.scoring import network_input, voc_curves

DETR = "facebook/detr-resnet-50"
MIN_CONFIDENCE = 0.15


def load_detr(device: torch.device) -> Callable[[Sequence[Photo], Tensor], Objects]:
    from transformers import DetrForObjectDetection

    dtype = torch.float16 if device.type == "cuda" else torch.float32
    detr = DetrForObjectDetection.from_pretrained(DETR, dtype=dtype)
    return partial(detr_detections, detr.to(device).to(memory_format=torch.channels_last).eval())


def _detr_size(photo: Photo) -> tuple[int, int]:
    """One of four input sizes, so that photos can be batched."""
    width, height = photo.size
    if max(width, height) <= LOW_RESOLUTION:
        return 480, 480
    return (768, 544) if width > 1.15 * height else (544, 768) if height > 1.15 * width else (640, 640)


@torch.no_grad()
def detr_detections(detr: torch.nn.Module, photos: Sequence[Photo], pixels: Tensor, batch: int = 48) -> Objects:
    """Each of DETR's 100 queries, with its likeliest class."""
    parts, order = [], []
    for size in set(map(_detr_size, photos)):
        rows = [row for row, photo in enumerate(photos) if _detr_size(photo) == size]
        order += rows
        for chunk in torch.tensor(rows).split(batch):
            outputs = detr(pixel_values=network_input(pixels[chunk], *size).to(detr.dtype))
            scores, class_ids = outputs.logits.float().softmax(2)[..., list(COCO_IDS)].max(2)
            boxes = box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy").clamp(0, 1)
            parts.append(nms(Objects(boxes, class_ids, scores), iou=0.7, limit=100))
    return concatenate(parts, dim=0).select(torch.tensor(order).argsort())


def calibration(photos: Sequence[Photo], found: Objects) -> Callable[[Objects], Objects]:
    """A function that turns a teacher's scores into the precision that such scores had on these labelled photos."""
    by_class = voc_curves(photos, found)
    scores, right = np.concatenate([c.scores for c in by_class]), np.concatenate([c.is_true_positive for c in by_class])
    best = np.argsort(-scores)[: 4 * sum(curve.objects for curve in by_class)]
    bins = np.array_split(best[::-1], min(24, len(best)))
    levels = [0, *(scores[rows].mean() for rows in bins), 1]
    precisions = np.array([0, *np.sort([right[rows].mean() for rows in bins]), 1])
    precisions = 0.95 * precisions + np.linspace(0, 0.05, len(precisions))  # strictly rising, to keep the ranking

    def calibrate(objects: Objects) -> Objects:
        calibrated = np.interp(objects.weights.cpu().numpy(), levels, precisions)
        return objects._replace(weights=torch.from_numpy(calibrated).to(objects.weights))

    return calibrate


def fuse_votes(votes: Sequence[Objects], weights: Sequence[float]) -> Objects:
    """Weighted means of the confidences and boxes that several teachers give each object."""
    weighted = [vote._replace(weights=vote.weights * weight) for vote, weight in zip(votes, weights, strict=True)]
    leaders = nms(concatenate(weighted, dim=1), iou=0.55, limit=100)
    confidences, boxes = torch.zeros_like(leaders.weights), torch.zeros_like(leaders.boxes)
    for vote in weighted:
        ious = same_class_iou(leaders, vote)
        is_match = (ious > 0.55) & (ious == (ious * (leaders.weights[..., None] > 0)).amax(1, keepdim=True))
        support, columns = (vote.weights[:, None] * is_match).max(2)
        confidences += support
        boxes += vote.boxes.take_along_dim(columns[..., None], dim=1) * support[..., None]
    boxes /= confidences[..., None].clamp(min=1e-9)
    return top(Objects(boxes, leaders.class_ids, confidences * (leaders.weights > 0) / sum(weights)), 100)


def with_labels(photos: Sequence[Photo], found: Objects) -> list[Photo]:
    """The photos with these detections added, for the classes that people did not label.

    A detection that coincides with a person's label is left out: VOC's cars include what COCO calls trucks.
    """
    found, known = top(found, MAX_OBJECTS).to("cpu"), padded_labels(photos)
    is_known = pairwise_iou(found.boxes, known.boxes).amax(2) > 0.7
    labelled = []
    for photo, boxes, class_ids, confidences, repeats in zip(photos, *found, is_known, strict=True):
        is_open = torch.ones(len(COCO), dtype=torch.bool).index_fill(0, torch.tensor(photo.annotated).long(), False)
        new = is_open[class_ids] & ~repeats & (confidences >= MIN_CONFIDENCE)
        labelled.append(
            replace(
                photo,
                boxes=photo.boxes + boxes[new].double().round(decimals=4).tolist(),
                class_ids=photo.class_ids + class_ids[new].tolist(),
                confidences=photo.confidences + confidences[new].double().round(decimals=3).tolist(),
                difficult=photo.difficult + [False] * int(new.sum()),
            )
        )
    return labelled
