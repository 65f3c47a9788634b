"""Effective receptive fields (Luo et al., 2016): where the gradient of one cell, or of one answer, falls."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from foveal.arrays import FloatArray
from foveal.inspection.fields import Field
from foveal.models.detector import Detector


class Heatmap(NamedTuple):
    """A gradient's size per pixel, summing to one, and its cell's centre as x, y."""

    values: FloatArray
    centre: tuple[float, float]

    def radius(self, share: float = 0.5) -> float:
        """Of the disc around the centre that holds this share of the gradient."""
        rows, columns = np.indices(self.values.shape)
        distances = np.hypot(columns - self.centre[0], rows - self.centre[1]).ravel()
        order = distances.argsort()
        return float(distances[order][np.searchsorted(self.values.ravel()[order].cumsum(), share * self.values.sum())])


class Answer(NamedTuple):
    """What the network makes of one image, and the gradient of that score. `box` is in fractions of the image."""

    class_id: int
    score: float
    box: list[float] | None
    heat: FloatArray


def effective_fields(network: nn.Module, images: Tensor, fields: Mapping[str, Field]) -> dict[str, Heatmap]:
    """For each named layer, the gradient of its central cell's energy, averaged over the images."""
    energies: dict[str, Tensor] = {}

    def note(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
        cell = tree_leaves(output)[0].clone()  # what follows may work in place
        for axis in fields[name].axes:
            cell = cell.narrow(axis.dim, len(axis.first) // 2, 1)
        energies[name] = cell.square().sum()

    totals: dict[str, FloatArray] = dict.fromkeys(fields, np.zeros(images.shape[2:]))
    with ExitStack() as hooks, torch.enable_grad():
        for name in fields:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(note, name)))
        for image in images.split(1):
            network(image := image.clone().requires_grad_())
            totals = {name: total + _heat(energies[name], image) / len(images) for name, total in totals.items()}
    centres = {
        name: [(axis.first + axis.last)[len(axis.first) // 2] / 2 for axis in field.axes]
        for name, field in fields.items()
    }
    return {name: Heatmap(totals[name], (float(x), float(y))) for name, (y, x) in centres.items()}


@torch.enable_grad()
def explain(network: nn.Module, image: Tensor, class_id: int | None) -> Answer:
    """The best detection or class in an image of shape (1, 3, H, W): of all, or of the given class."""
    output = network(image := image.clone().requires_grad_())
    detector = network if isinstance(network, Detector) else None
    scores = detector.scores(output)[0] if detector else output.softmax(1)
    class_id = int(scores.amax(0).argmax()) if class_id is None else class_id
    row = int(scores[:, class_id].argmax())
    box = detector.boxes(output)[0, row].clamp(0, 1).tolist() if detector else None
    logit = output.logits[0, row, class_id + detector.has_background] if detector else output[0, class_id]
    return Answer(class_id, scores[row, class_id].item(), box, _heat(logit, image))


def _heat(value: Tensor, image: Tensor) -> FloatArray:
    size = torch.autograd.grad(value, image, retain_graph=True)[0][0].abs().sum(0).double().cpu().numpy()
    return np.asarray(size / max(size.sum(), 1e-300))
