"""Fitting a detector's class head to new classes before the first step.

A random head's large gradients would otherwise disturb the pretrained layers, and a short run would be half over
before it recovered. With the features fixed the loss is convex, so Newton's method takes a moment.
"""

import math

import torch
from torch import Tensor, nn

from foveal.card import Card
from foveal.compile.end_to_end import Normalise
from foveal.models.compact import CompactDetector
from foveal.training.assigners import assign_task_aligned
from foveal.training.data_loader import DataLoader
from foveal.training.targets import BoxTargets

IMAGES = 64
MAX_CLASSES = 200
"""The time grows with their number, and runs on so many are long enough to do without."""
_BACKGROUND_STEP = 10
"""One background cell in so many stands for the rest."""
_WEIGHT_PENALTY, _BIAS_PENALTY = 20.0, 0.5
_ITERATIONS, _MAX_LOGIT_STEP = 12, 2.0


@torch.no_grad()
def fit_class_heads(network: nn.Module, card: Card, loader: DataLoader) -> None:
    """Move each level's class head to the best that it can be on the first batches, staying near where it is."""
    assert isinstance(network, CompactDetector)
    if len(card.classes) > MAX_CLASSES:
        return
    network.to(memory_format=torch.channels_last)
    device = next(network.parameters()).device
    normalise, heads = Normalise(card).to(device), [head.get_submodule("logits") for head in network.heads]
    cells: list[list[Tensor]] = [[] for _ in heads]
    for step in range(math.ceil(min(IMAGES, 2 * len(loader.samples)) / loader.batch_size)):
        batch = loader.load(step, 0)
        assert isinstance(batch.targets, BoxTargets)
        images = normalise(batch.images.to(device))
        maps = network.eval().features(images)
        output = network.predict(maps, images)
        objectness = output.logits.amax(2, keepdim=True).expand_as(output.logits)
        objects = batch.targets.objects.to(device)
        assigned = assign_task_aligned(network.boxes(output), objectness, output.priors, objects)
        labels = torch.stack([assigned.class_ids, assigned.weights], dim=2)
        by_level = labels.split([each.shape[2] * each.shape[3] for each in maps], dim=1)
        for own, features, level_labels in zip(cells, maps, by_level, strict=True):
            rows = torch.cat([features.flatten(2).mT, level_labels], dim=2).flatten(0, 1)
            is_background = rows[:, -1] == 0
            own += [rows[~is_background], rows[is_background][::_BACKGROUND_STEP]]
    for head, own in zip(heads, cells, strict=True):
        assert isinstance(head, nn.Conv2d)
        _fit(head, torch.cat(own).cpu())


def _fit(head: nn.Conv2d, rows: Tensor) -> None:
    """`rows` hold a cell's features, its class id and its target score."""
    assert head.bias is not None
    features, class_ids, scores = torch.cat([rows[:, :-2], torch.ones(len(rows), 1)], dim=1), rows[:, -2], rows[:, -1]
    counts = torch.where(scores > 0, 1.0, _BACKGROUND_STEP)
    penalty = torch.tensor([_WEIGHT_PENALTY] * head.in_channels + [_BIAS_PENALTY])
    for class_id, start in enumerate(torch.column_stack([head.weight.flatten(1), head.bias]).cpu()):
        targets, weights = scores * (class_ids == class_id), start.clone()
        for _ in range(_ITERATIONS):
            predicted = (features @ weights).sigmoid()
            gradient = features.T @ (counts * (predicted - targets)) + penalty * (weights - start)
            hessian = (features.T * (counts * predicted * (1 - predicted))) @ features + penalty.diag()
            step = torch.linalg.solve(hessian, gradient)
            weights -= step * (_MAX_LOGIT_STEP / (features @ step).abs().max()).clamp(max=1)
        head.weight[class_id], head.bias[class_id] = weights[:-1, None, None], weights[-1]
