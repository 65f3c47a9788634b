"""The losses. Each returns a sum and what to divide it by, so that processes can agree on the divisor."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, generalized_box_iou_loss

from foveal.models.compact import PRIOR_STRIDES
from foveal.models.detector import Detector, Raw
from foveal.training.batches import Target


class Loss(NamedTuple):
    total: Tensor
    divisor: Tensor


def cross_entropy(logits: Tensor, targets: Sequence[Target], smoothing: float) -> Loss:
    labels = torch.cat([target.class_ids for target in targets])
    total = functional.cross_entropy(logits.float(), labels, reduction="sum", label_smoothing=smoothing)
    return Loss(total, total.new_tensor(len(labels)))


def multibox(network: Detector, raw: Raw, targets: Sequence[Target], overlap: float) -> Loss:
    """SSD's loss: smooth L1 on matched priors, and cross-entropy on them and on three hard negatives for each.

    An image without objects gives its three hardest negatives, where the authors' code gives none.
    """
    corners = box_convert(raw.priors, "cxcywh", "xyxy")
    labels = torch.zeros(raw.logits.shape[:2], dtype=torch.long, device=corners.device)
    boxes = corners.repeat(len(targets), 1, 1)
    for row, target in enumerate(targets):
        if len(target.boxes):
            owners, matched = match_priors(target.boxes, corners, overlap)
            labels[row], boxes[row] = (target.class_ids[owners] + 1) * matched, target.boxes[owners]
    positive = labels > 0
    errors = functional.cross_entropy(raw.logits.float().flatten(0, 1), labels.flatten(), reduction="none").view_as(
        labels
    )
    eligible = ~positive & ~_in_crowds(raw.priors, targets)
    ranks = errors.detach().where(eligible, -1).argsort(dim=1, descending=True, stable=True).argsort(1)
    hard = eligible & (ranks < 3 * positive.sum(1, keepdim=True).clamp(min=1))
    wanted = network.encode(boxes, raw.priors)[positive]
    placement = functional.smooth_l1_loss(raw.offsets.float()[positive], wanted, reduction="sum")
    return Loss(placement + errors[positive | hard].sum(), positive.sum().float())


def match_priors(boxes: Tensor, priors: Tensor, overlap: float) -> tuple[Tensor, Tensor]:
    """Each prior's best box, and whether they match. Each box also claims its best prior; the later box wins."""
    overlaps = box_iou(boxes, priors)
    best, owners = overlaps.max(0)
    claimed, claimants = overlaps.argmax(1), torch.arange(len(boxes), device=boxes.device)
    return owners.scatter_reduce(0, claimed, claimants, "amax", include_self=False), (best >= overlap).index_fill(
        0, claimed, True
    )


def aligned(network: Detector, raw: Raw, targets: Sequence[Target]) -> Loss:
    """Task-aligned assignment (Feng et al., 2021), with GIoU for boxes and soft-label cross-entropy for classes."""
    logits, boxes = raw.logits.float(), network.boxes(raw)
    wanted_scores, wanted_boxes = torch.zeros_like(logits), torch.zeros_like(boxes)
    with torch.no_grad():
        for row, target in enumerate(targets):
            if len(target.boxes):
                priors, owners, quality = assign(boxes[row], logits[row], raw.priors, target)
                wanted_scores[row, priors, target.class_ids[owners]] = quality
                wanted_boxes[row, priors] = target.boxes[owners]
    weights = wanted_scores.sum(2)
    positive = weights > 0
    counted = (positive | ~_in_crowds(raw.priors, targets)).unsqueeze(2)
    naming = functional.binary_cross_entropy_with_logits(logits, wanted_scores, counted.float(), reduction="sum")
    placement = generalized_box_iou_loss(boxes[positive], wanted_boxes[positive], eps=1e-10) @ weights[positive]
    return Loss(naming + 6 * placement, weights.sum())


def assign(
    boxes: Tensor, logits: Tensor, priors: Tensor, target: Target, top: int = 10
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each object the `top` cells inside it that already predict it best.

    Returns those cells, their objects, and the score that each should give: at most the object's best overlap.
    """
    # An object smaller than the finest cells may hold no cell's centre, so it counts as that large.
    centres, halves = (target.boxes[:, :2] + target.boxes[:, 2:]) / 2, (target.boxes[:, 2:] - target.boxes[:, :2]) / 2
    halves = halves.maximum(0.75 * priors[0, 2:] / PRIOR_STRIDES)
    inside = ((priors[:, 0] - centres[:, :1]).abs() < halves[:, :1]) & (
        (priors[:, 1] - centres[:, 1:]).abs() < halves[:, 1:]
    )
    overlaps = box_iou(target.boxes, boxes).nan_to_num().clamp(min=1e-3) * inside
    fitness = logits.T[target.class_ids].sigmoid().clamp(min=1e-6).sqrt() * overlaps**5
    chosen = torch.zeros_like(inside).scatter(1, fitness.topk(min(top, len(priors))).indices, True) & inside
    cells = chosen.any(0).nonzero()[:, 0]
    owners = (overlaps[:, cells] * chosen[:, cells]).argmax(0)
    fitness, overlaps = fitness[owners, cells], overlaps[owners, cells]
    best_fitness, best_overlap = (
        values.new_zeros(len(centres)).scatter_reduce(0, owners, values, "amax")[owners]
        for values in (fitness, overlaps)
    )
    return cells, owners, fitness / best_fitness * best_overlap.clamp(min=0.1)


def _in_crowds(priors: Tensor, targets: Sequence[Target]) -> Tensor:
    """Whether each prior's centre lies in a crowd, shape (N, P)."""
    covered = torch.zeros(len(targets), len(priors), dtype=torch.bool, device=priors.device)
    for row, target in enumerate(targets):
        if len(target.crowds):
            centres = priors[:, None, :2]
            covered[row] = ((centres > target.crowds[:, :2]) & (centres < target.crowds[:, 2:])).all(2).any(1)
    return covered
