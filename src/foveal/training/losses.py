"""The losses. Each returns a sum and what to divide it by, so that processes can agree on the divisor."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.models.detector import Detector, DetectorOutput
from foveal.training.assigners import assign_task_aligned, match_by_iou
from foveal.training.box_ops import giou_loss
from foveal.training.recipes import Recipe
from foveal.training.targets import BoxTargets, Objects, concatenate

BOX_LOSS_WEIGHT = 6
NEGATIVES_PER_POSITIVE = 3
_MAX_ASSIGNMENT_PAIRS = 2**25
"""Of objects and priors that a GPU compares at once."""


class Loss(NamedTuple):
    total: Tensor
    divisor: Tensor


def compute_loss(
    network: nn.Module, output: Tensor | DetectorOutput, targets: Tensor | BoxTargets, recipe: Recipe
) -> Loss:
    """The loss that suits the network: a classifier's, SSD's, or that of the compact detectors."""
    if isinstance(output, Tensor):
        assert isinstance(targets, Tensor)
        return cross_entropy_loss(output, targets, recipe.label_smoothing)
    assert isinstance(network, Detector) and isinstance(targets, BoxTargets)
    if network.has_background:
        return multibox_loss(network, output, targets, recipe.match_iou)
    return task_aligned_loss(network, output, targets)


def cross_entropy_loss(logits: Tensor, class_ids: Tensor, label_smoothing: float) -> Loss:
    total = functional.cross_entropy(logits.float(), class_ids, reduction="sum", label_smoothing=label_smoothing)
    return Loss(total, torch.full_like(total, len(class_ids)))


def multibox_loss(network: Detector, output: DetectorOutput, targets: BoxTargets, match_iou: float) -> Loss:
    """SSD's loss: smooth L1 on matched priors, and cross-entropy on them and on three hard negatives for each.

    An image without objects gives its three hardest negatives, where the authors' code gives none.
    """
    centres, half_sizes = output.priors[:, :2], output.priors[:, 2:] / 2
    prior_boxes = torch.cat([centres - half_sizes, centres + half_sizes], dim=1)
    labels = torch.zeros(output.logits.shape[:2], dtype=torch.long, device=prior_boxes.device)
    target_boxes = prior_boxes.repeat(len(labels), 1, 1)
    for row, count in enumerate(targets.counts):
        if count:
            boxes, class_ids = targets.objects.boxes[row, :count], targets.objects.class_ids[row]
            matched_box, is_matched = match_by_iou(boxes, prior_boxes, match_iou)
            labels[row] = (class_ids[matched_box] + 1) * is_matched
            target_boxes[row] = boxes[matched_box]
    is_positive = labels > 0

    logits, is_negative = output.logits.float(), ~is_positive
    loss_cls = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    if targets.crowds.shape[1]:  # in a crowd, its class is as right as the background
        is_right = functional.pad(_in_crowds(output.priors, targets.crowds, logits.shape[2] - 1), (1, 0), value=True)
        loss_cls = loss_cls.where(is_positive, logits.logsumexp(2) - logits.where(is_right, -torch.inf).logsumexp(2))
    hardness_rank = loss_cls.detach().where(is_negative, -1).argsort(dim=1, descending=True, stable=True).argsort(1)
    negative_counts = NEGATIVES_PER_POSITIVE * is_positive.sum(1, keepdim=True).clamp(min=1)
    is_hard_negative = is_negative & (hardness_rank < negative_counts)

    target_offsets = network.encode(target_boxes, output.priors)[is_positive]
    loss_box = functional.smooth_l1_loss(output.offsets.float()[is_positive], target_offsets, reduction="sum")
    return Loss(loss_box + loss_cls[is_positive | is_hard_negative].sum(), is_positive.sum().float())


def task_aligned_loss(network: Detector, output: DetectorOutput, targets: BoxTargets) -> Loss:
    """The compact detectors' loss. A crowd is not taught as background for its class."""
    boxes, logits = network.boxes(output), output.logits.float()
    # A CPU is quickest one image at a time, without padding, and a GPU with as many as fit.
    pairs_per_image = targets.objects.weights.shape[1] * len(output.priors)
    chunk = 1 if logits.is_cpu else max(1, _MAX_ASSIGNMENT_PAIRS // pairs_per_image)
    parts = []
    for start in range(0, len(logits), chunk):
        rows = slice(start, start + chunk)
        objects = targets.objects.select((rows, slice(max(1, *targets.counts[rows]))))
        parts.append(assign_task_aligned(boxes[rows], logits[rows], output.priors, objects))
    assigned = concatenate(parts, dim=0)
    is_counted = None
    if targets.crowds.shape[1]:
        is_own = functional.one_hot(assigned.class_ids, logits.shape[2]).bool() & (assigned.weights[..., None] > 0)
        is_counted = is_own | ~_in_crowds(output.priors, targets.crowds, logits.shape[2])
    loss_cls, loss_box = assigned_losses(boxes, logits, assigned, is_counted)
    return Loss(loss_cls + BOX_LOSS_WEIGHT * loss_box, assigned.weights.sum())


def assigned_losses(
    boxes: Tensor, logits: Tensor, assigned: Objects, is_counted: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Binary cross-entropy against the assigned scores, and GIoU loss weighted by them. Both are sums."""
    target_scores = torch.zeros_like(logits).scatter(2, assigned.class_ids[..., None], assigned.weights[..., None])
    prior_weights = None if is_counted is None else is_counted.float()
    loss_cls = functional.binary_cross_entropy_with_logits(logits, target_scores, prior_weights, reduction="sum")
    return loss_cls, (giou_loss(boxes, assigned.boxes) * assigned.weights).sum()


def _in_crowds(priors: Tensor, crowds: Tensor, classes: int) -> Tensor:
    """Whether each prior's centre lies in a crowd of each class, shape (N, P, classes)."""
    centres = priors[:, :2]
    is_inside = ((centres > crowds[:, :, None, :2]) & (centres < crowds[:, :, None, 2:4])).all(3)
    return is_inside.float().mT @ functional.one_hot(crowds[..., 4].long(), classes).float() > 0
