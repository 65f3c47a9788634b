"""The loss against the labels, and the distillation losses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from foveal.training.assigners import assign_task_aligned
from foveal.training.box_ops import giou_loss
from foveal.training.losses import assigned_losses
from foveal.training.targets import Objects

BOX_WEIGHT = 5.0


class Outputs(NamedTuple):
    """What a detector computes for N images and P priors."""

    boxes: Tensor
    """(N, P, 4)"""
    logits: Tensor
    """(N, P, classes)"""
    backbone: list[Tensor]
    neck: list[Tensor]


def detection_loss(outputs: Outputs, priors: Tensor, targets: Objects) -> Tensor:
    assigned = assign_task_aligned(outputs.boxes, outputs.logits, priors, targets)
    loss_cls, loss_box = assigned_losses(outputs.boxes, outputs.logits.float(), assigned)
    return (loss_cls + BOX_WEIGHT * loss_box) / assigned.weights.sum().clamp(min=1)


def prediction_loss(student: Outputs, teacher: Outputs) -> Tensor:
    """The detection loss with the teacher's score and box at every prior as the targets."""
    scores = teacher.logits.float().sigmoid()
    strength = scores.amax(2, keepdim=True) ** 2 + 1e-9
    boxes = _regrid(teacher.boxes * strength, teacher, student) / _regrid(strength, teacher, student)
    scores = _regrid(scores, teacher, student)
    weights = scores.amax(2) * (scores.amax(2) > 0.1)
    loss_cls = functional.binary_cross_entropy_with_logits(student.logits.float(), scores, reduction="sum")
    return (loss_cls + BOX_WEIGHT * (giou_loss(student.boxes, boxes) * weights).sum()) / weights.sum().clamp(min=1)


def feature_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Squared error against the teacher's map, standardised per channel."""
    wanted = _resize(wanted.float(), predicted.shape[2:])
    variance, mean = torch.var_mean(wanted, (0, 2, 3), keepdim=True)
    return functional.mse_loss(predicted.float(), (wanted - mean) * (variance + 1e-3).rsqrt())


def _resize(features: Tensor, size: Sequence[int]) -> Tensor:
    return features if features.shape[2:] == size else functional.interpolate(features, size, mode="bilinear")


def _regrid(values: Tensor, source: Outputs, destination: Outputs) -> Tensor:
    """Values of shape (N, P, C), moved from one detector's priors to those of another input size."""
    sizes = [features.shape[2:] for features in source.neck]
    levels = values.split([math.prod(size) for size in sizes], dim=1)
    maps = [level.transpose(1, 2).unflatten(2, size) for level, size in zip(levels, sizes, strict=True)]
    moved = [_resize(level, features.shape[2:]) for level, features in zip(maps, destination.neck, strict=True)]
    return torch.cat([level.flatten(2).transpose(1, 2) for level in moved], dim=1)
