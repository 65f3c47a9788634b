"""NMS for whole batches of padded detections, on the device."""

import torch
from torch import Tensor

from foveal.training.box_ops import pairwise_iou
from foveal.training.targets import Objects


def top(objects: Objects, count: int) -> Objects:
    """Each image's most confident objects, best first."""
    weights, columns = objects.weights.topk(min(count, objects.weights.shape[1]))
    boxes = objects.boxes.take_along_dim(columns[..., None], dim=1)
    return Objects(boxes, objects.class_ids.gather(1, columns), weights)


def same_class_iou(first: Objects, second: Objects) -> Tensor:
    return pairwise_iou(first.boxes, second.boxes) * (first.class_ids[:, :, None] == second.class_ids[:, None])


def nms(found: Objects, iou: float, limit: int) -> Objects:
    """Greedy NMS within each class, by iterating on the matrix of overlaps (Zheng et al., 2020)."""
    found = top(found, found.weights.shape[1])
    suppresses = (same_class_iou(found, found) > iou).triu(1)
    kept = torch.ones_like(found.weights, dtype=torch.bool)
    while not torch.equal(kept, survivors := ~(suppresses & kept[:, :, None]).any(1)):
        kept = survivors
    return top(found._replace(weights=found.weights * kept), limit)
