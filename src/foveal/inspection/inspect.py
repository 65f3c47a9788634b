"""`foveal inspect`: a network's receptive fields and kernel selection, as numbers and as a page."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from foveal import files, machine
from foveal.arrays import ImageArray
from foveal.card import Card, Preprocessing, SizeLike
from foveal.compile.end_to_end import Normalise
from foveal.errors import FovealError, UsageError, require_range, unknown_name
from foveal.files import StrPath
from foveal.inspection import page
from foveal.inspection.comparison import compare_blocks
from foveal.inspection.effective import effective_fields, explain
from foveal.inspection.enlargement import enlargement
from foveal.inspection.fields import Field, trace
from foveal.inspection.photos import choose_photos, labelled_source
from foveal.inspection.sizes import object_sizes
from foveal.models.detector import Detector, Head
from foveal.nn import RFB, SKConv
from foveal.progress import log
from foveal.weights.networks import load_network, random_network
from foveal.weights.resolve import resolve

AVERAGED, EXPLAINED = 8, 4
"""The most images whose gradients are averaged, and that are shown with an answer."""


class Inspection(TypedDict):
    """What `inspect` measured, as `foveal inspect --json` prints it.

    Attributes:
        images, drawn: How many images were used, and whether they were synthetic.
        levels, layers: Each one's name, stride and theoretical field; for levels, also the effective radius.
        answers: The detections or classes whose gradients the page shows.
        enlargement: How selection changes as objects grow, if the network selects.
        objects: The sizes of a data set's boxes, with a suggestion.
        blocks: Five rival blocks' sampling patterns and effective fields.

    Example:
        >>> list(foveal.Inspection.__annotations__)[:3]
        ['model', 'size', 'images']
    """

    model: str
    size: list[int]
    images: int
    drawn: bool
    levels: list[dict[str, Any]]
    layers: list[dict[str, Any]]
    answers: list[dict[str, Any]]
    enlargement: dict[str, Any] | None
    objects: dict[str, Any] | None
    blocks: dict[str, dict[str, float]]


@machine.torch_threads()
def inspect(
    model: StrPath | nn.Module,
    *sources: StrPath,
    out: StrPath | None = None,
    size: SizeLike | None = None,
    label: str | None = None,
    images: StrPath | None = None,
    limit: int = 50,
) -> Inspection:
    """Measure a network's receptive fields and kernel selection.

    Args:
        model: A registry name, a model file, or any module that takes RGB images with ImageNet's normalisation.
        *sources: Images, folders or globs, or one labelled data set. By default, synthetic images.
        out: An HTML page to write.
        size: The network's input, in place of the card's.
        label: The class whose best answer is laid over the photos. By default, each photo's best.
        images: The images' folder, if they lie apart from the labels.
        limit: The most images to use.

    Returns:
        The numbers that the page shows.

    Raises:
        FovealError: The model has no convolutions or is an export, or no image can be read.

    Example:
        >>> foveal.inspect(torch.nn.Conv2d(3, 8, 5), size=32)["levels"][0]["field"]
        [5, 5]
    """
    require_range("limit", limit, 1)
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{out}: the page's name ends in .html.")
    network, card = _open(model)
    card = card.resized(size)
    if label is not None and label not in card.classes:
        raise unknown_name("class", label, card.classes)
    dataset = labelled_source(sources, images)
    photos = choose_photos(sources, dataset, card, limit)
    normaliser = Normalise(card)

    def normalise(batch: Sequence[ImageArray]) -> Tensor:
        tensor: Tensor = normaliser(torch.from_numpy(np.stack(batch)))
        return tensor

    inputs = normalise([photo.pixels for photo in photos[:AVERAGED]])
    layers = trace(network, inputs[:1], _layer_names(network))
    if not layers:
        raise FovealError(f"{card.architecture}: has no convolutions to inspect.")
    levels = _levels(network, layers)
    heats = effective_fields(network, inputs, levels)
    shown = photos[:EXPLAINED] if _gives_scores(network, inputs[:1]) else []
    class_id = None if label is None else card.classes.index(label)
    answers = [explain(network, normalise([photo.pixels]), class_id) for photo in shown]
    blocks = compare_blocks()
    rows: list[dict[str, Any]] = [
        _row(name, field) | {"radius": round(heats[name].radius(), 1)} for name, field in levels.items()
    ]
    finest, widest = min(max(row["stride"]) for row in rows), max(max(row["field"]) for row in rows)
    facts: Inspection = {
        "model": card.architecture,
        "size": list(card.preprocessing.size),
        "images": len(photos),
        "drawn": not sources,
        "levels": rows,
        "layers": [_row(name, field) for name, field in layers.items()],
        "answers": [
            {
                "source": p.file,
                "label": card.classes[a.class_id] if card.classes else str(a.class_id),
                "score": round(a.score, 4),
            }
            for p, a in zip(shown, answers, strict=True)
        ],
        "enlargement": enlargement(network, normalise, [p.pixels for p in photos], [p.label for p in photos]),
        "objects": object_sizes(dataset, card.preprocessing.size, finest, widest) if dataset else None,
        "blocks": {
            title: {"cells": int(np.any(each.taps, axis=0).sum()), "radius": round(each.heat.radius(), 1)}
            for title, each in blocks.items()
        },
    }
    if out is not None:
        explained = [(photo.pixels, answer, photo.aspect) for photo, answer in zip(shown, answers, strict=True)]
        files.write(Path(out), page.render(facts, heats, explained, blocks).encode())
    return facts


def _open(model: StrPath | nn.Module) -> tuple[nn.Module, Card]:
    if isinstance(model, nn.Module):
        preprocessing = Preprocessing(size=(224, 224))
        card = Card(architecture=type(model).__name__, task="classify", classes=(), preprocessing=preprocessing)
        network = copy.deepcopy(model).cpu().float()
    elif (ref := resolve(model)).architecture and not ref.has_weights:
        log(f"{model} comes without trained weights, so only its theoretical fields mean much.")
        network, card = random_network(ref.architecture)
    else:
        file = ref.read()
        network, card = load_network(file), file.card
    return network.eval().requires_grad_(False), card


def _layer_names(network: nn.Module) -> list[str]:
    """Blocks and heads as wholes, and the convolutions outside them."""
    wholes: list[nn.Module] = [layer for layer in network.modules() if isinstance(layer, SKConv | RFB | Head)]
    parts = {part for whole in wholes for child in whole.children() for part in child.modules()}
    return [
        name
        for name, layer in network.named_modules()
        if layer not in parts and (layer in wholes or isinstance(layer, nn.Conv2d))
    ]


def _levels(network: nn.Module, layers: dict[str, Field]) -> dict[str, Field]:
    """A detector's heads, or the layer that sees furthest at each stride."""
    if isinstance(network, Detector):
        return {name: field for name, field in layers.items() if name.startswith("heads.")}
    furthest = {
        field.axes[0].stride: name for name, field in sorted(layers.items(), key=lambda entry: entry[1].axes[0].extent)
    }
    return {name: layers[name] for _, name in sorted(furthest.items())[-4:]}


@torch.no_grad()
def _gives_scores(network: nn.Module, image: Tensor) -> bool:
    return isinstance(network, Detector) or (isinstance(output := network(image), Tensor) and output.ndim == 2)


def _row(name: str, field: Field) -> dict[str, Any]:
    across = field.axes[::-1]
    strides = [round(axis.stride, 2) for axis in across]
    return {"name": name, "stride": strides, "field": [axis.extent for axis in across], "global": field.whole}
