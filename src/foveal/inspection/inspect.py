"""`foveal inspect`: a network's receptive fields and kernel selection, as numbers and as a page."""

import copy
import os
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foveal import files
from foveal.card import Card, Preprocessing, SizeLike
from foveal.data.images import Pixels, Source, drawn_image
from foveal.data.read import read_dataset
from foveal.data.sample import Dataset
from foveal.data.sources import expand
from foveal.errors import FovealError, UsageError, require_range, unknown
from foveal.files import StrPath
from foveal.inspection import page
from foveal.inspection.comparison import compare_blocks
from foveal.inspection.effective import effective_fields, explain
from foveal.inspection.enlargement import enlargement
from foveal.inspection.fields import Field, trace
from foveal.inspection.sizes import object_sizes
from foveal.models.detector import Detector, Head
from foveal.models.graph import Normalise
from foveal.models.locate import is_export, locate, looks_like_a_name
from foveal.models.store import has_weights, open_model, untrained
from foveal.nn import RFB, SKConv
from foveal.progress import printable, say
from foveal.runtime.preprocess import fit, read_for

AVERAGED, EXPLAINED = 8, 4
"""The most images whose gradients are averaged, and that are shown with an answer."""


class _Photo(NamedTuple):
    file: str
    label: str
    pixels: Pixels
    aspect: float


def inspect(
    model: StrPath | nn.Module,
    *sources: StrPath,
    out: StrPath | None = None,
    size: SizeLike | None = None,
    label: str | None = None,
    images: StrPath | None = None,
    limit: int = 50,
) -> dict[str, Any]:
    """Measure a network's receptive fields and kernel selection, and return the numbers.

    Args:
        model: A registry name, a model file, or any module that takes RGB images with ImageNet's normalisation.
        sources: Images, folders or globs, or one labelled data set. By default, drawn images.
        out: An HTML page to write.
        label: The class whose best answer is laid over the photos. By default, each photo's best.
        images: The images' folder, if they lie apart from the labels.
        limit: The most images to use.
    """
    require_range("limit", limit, 1)
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{out}: the page's name ends in .html.")
    network, card = _open(model)
    card = card.resized(size)
    if label is not None and label not in card.classes:
        raise unknown("class", label, card.classes)
    dataset = _labelled(sources, images)
    photos = _photos(sources, dataset, card, limit)
    normaliser = Normalise(card)

    def normalise(batch: Sequence[Pixels]) -> Tensor:
        tensor: Tensor = normaliser(torch.from_numpy(np.stack(batch)))
        return tensor

    inputs = normalise([photo.pixels for photo in photos[:AVERAGED]])
    layers = trace(network, inputs[:1], _layer_names(network))
    if not layers:
        raise FovealError(f"{card.architecture}: has no convolutions to inspect.")
    levels = _levels(network, layers)
    heats = effective_fields(network, inputs, levels)
    shown = photos[:EXPLAINED] if _gives_scores(network, inputs[:1]) else []
    answers = [
        explain(network, normalise([p.pixels]), None if label is None else card.classes.index(label)) for p in shown
    ]
    blocks = compare_blocks()
    rows: list[dict[str, Any]] = [
        _row(name, field) | {"radius": round(heats[name].radius(), 1)} for name, field in levels.items()
    ]
    finest, widest = min(max(row["stride"]) for row in rows), max(max(row["field"]) for row in rows)
    facts: dict[str, Any] = {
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
        "objects": dataset and object_sizes(dataset, card.preprocessing.size, finest, widest),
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
        card = Card(
            architecture=type(model).__name__, task="classify", classes=(), preprocessing=Preprocessing(size=(224, 224))
        )
        network = copy.deepcopy(model).cpu().float()
    elif looks_like_a_name(model) and not has_weights(str(model)):
        say(f"{model} comes without trained weights, so only its theoretical fields mean much.")
        network, card = untrained(str(model))
    elif is_export(path := locate(model)):
        raise UsageError(f"{path}: an export has no gradients. Give the model file that it was made from.")
    else:
        network, card = open_model(path)
    return network.eval().requires_grad_(False), card


def _labelled(sources: Sequence[StrPath], images: StrPath | None) -> Dataset | None:
    """The data set that a single source is, if it is one."""
    if len(sources) != 1 or not (
        os.path.isdir(sources[0]) or str(sources[0]).lower().endswith((".json", ".yaml", ".yml", ".csv"))
    ):
        return None
    try:
        return read_dataset(sources[0], images=images)
    except FovealError as error:
        if not os.path.isdir(sources[0]) or images:
            raise
        say(f"No labels are used. ({error})")
        return None


def _photos(sources: Sequence[StrPath], dataset: Dataset | None, card: Card, limit: int) -> list[_Photo]:
    """Up to `limit` images as the network gets them. Classes take turns."""
    groups: dict[str, list[tuple[str, Source]]] = {}
    if dataset:
        for sample in dataset.splits.get("val") or next(iter(dataset.splits.values())):
            name = printable(dataset.classes[sample.class_ids[0]]) if dataset.task == "classify" else ""
            groups.setdefault(name, []).append((sample.file, sample.source))
    elif sources:
        groups[""] = [(item.source, item.source) for item in expand(sources) if item.kind == "image"]
    else:
        groups[""] = [("", drawn_image(card.preprocessing.size, seed)) for seed in range(AVERAGED)]
    turns = zip_longest(*([(name, *each) for each in group] for name, group in groups.items()))
    (width, height), photos = card.preprocessing.size, []
    for name, file, source in islice(filter(None, chain.from_iterable(turns)), limit):
        try:
            pixels, (columns, rows) = read_for(source, card.preprocessing)
        except FovealError as error:
            say(error)
            continue
        aspect = 1 if card.preprocessing.crop else rows / height / (columns / width)
        photos.append(_Photo(file, name, fit(pixels, card.preprocessing, (columns, rows)), aspect))
    if not photos:
        raise FovealError(f"{sources[0]}: has no image that can be read. Check the path.")
    return photos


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
