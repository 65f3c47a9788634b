"""Theoretical receptive fields, found by following every operation of one forward pass."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from foveal.arrays import FloatArray, IntArray
from foveal.models.dinov2 import TOKEN_STRIDE, DINOv2Encoder

_MIXING = ("group_norm", "instance_norm", "flip", "roll", "cumsum", "grid_sampler", "matmul", "bmm", "einsum")
"""Operations that keep a map's shape, though a cell may then depend on any other."""


class Axis(NamedTuple):
    """For each cell along a tensor's dimension `dim`, the first and last pixel that it sees, padding included."""

    dim: int
    first: FloatArray
    last: FloatArray
    stride: float

    def reading(self, low: IntArray, high: IntArray, step: float) -> Axis:
        """The axis of a map whose every cell reads this one's cells from `low` to `high`."""

        def at(pixels: FloatArray, cells: IntArray) -> FloatArray:
            inside = cells.clip(0, len(pixels) - 1)
            return np.asarray(pixels[inside] + (cells - inside) * self.stride)

        return Axis(self.dim, at(self.first, low), at(self.last, high), self.stride * step)

    @property
    def extent(self) -> int:
        return round(float((self.last - self.first).max()) + 1)


@dataclass(frozen=True)
class Field:
    """What a map's cells depend on: their local window, by rows and columns, and perhaps the `whole` image besides.

    A pooled tensor has no window.
    """

    axes: tuple[Axis, ...] = ()
    whole: bool = False

    def __or__(self, other: Field) -> Field:
        joined = tuple(
            Axis(a.dim, np.minimum(a.first, b.first), np.maximum(a.last, b.last), min(a.stride, b.stride))
            for a, b in zip(self.axes, other.axes, strict=False)
        )
        return Field(joined or self.axes or other.axes, self.whole or other.whole)


def trace(network: nn.Module, images: Tensor, layers: Iterable[str]) -> dict[str, Field]:
    """The field of each named layer's output, in the order in which they run."""
    tracer, found = _FieldTracer(), {}

    def note(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
        if (field := tracer.fields.get(tree_leaves(output)[0])) and field.axes:
            found[name] = field

    def note_tokens(_encoder: nn.Module, _inputs: object, tokens: Tensor) -> None:
        """A transformer's token sees its own patch and, through attention, the whole image."""
        starts = {dim: TOKEN_STRIDE * np.arange(tokens.shape[dim], dtype=float) for dim in (-2, -1)}
        axes = (Axis(dim, first, first + TOKEN_STRIDE - 1, TOKEN_STRIDE) for dim, first in starts.items())
        tracer.fields[tokens] = Field(tuple(axes), whole=True)

    with ExitStack() as hooks, torch.inference_mode():  # which keeps operations such as `linear` in one piece
        for encoder in (layer for layer in network.modules() if isinstance(layer, DINOv2Encoder)):
            hooks.enter_context(encoder.register_forward_hook(note_tokens))
        for name in layers:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(note, name)))
        images = images.clone()
        pixels = {dim: np.arange(images.shape[dim], dtype=float) for dim in (-2, -1)}
        tracer.fields[images] = Field(tuple(Axis(dim, each, each, 1) for dim, each in pixels.items()))
        with tracer:
            network(images)
    return found


class _FieldTracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fields = WeakIdKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = [
            (leaf.shape, self.fields[leaf])
            for leaf in tree_leaves([args, kwargs])
            if isinstance(leaf, Tensor) and leaf in self.fields
        ]
        result = func(*args, **kwargs or {})
        name, parameters = func.overloadpacket.__name__, func._schema.arguments
        given = {each.name: each.default_value for each in parameters}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        for output in tree_leaves(result) if inputs and not name.startswith("new_") else []:
            if isinstance(output, Tensor):
                self.fields[output] = reduce(
                    Field.__or__, (_after(name, given, *each, output.shape) for each in inputs)
                )
        return result


def _after(name: str, given: Mapping[str, Any], before: torch.Size, field: Field, after: torch.Size) -> Field:
    """What one input's field becomes in an operation's output."""
    if name in ("permute", "transpose"):
        order = [dim % len(before) for dim in given.get("dims", range(len(before)))]
        if name == "transpose":
            order[given["dim0"]], order[given["dim1"]] = order[given["dim1"]], order[given["dim0"]]
        moved = (axis._replace(dim=order.index(axis.dim % len(order)) - len(order)) for axis in field.axes)
        return replace(field, axes=tuple(moved))
    if any(-axis.dim > len(after) for axis in field.axes):
        return Field(whole=True)
    axes = tuple(_along(name, given, axis, after[axis.dim], len(before)) for axis in field.axes)
    if any(len(axis.first) != after[axis.dim] for axis in axes):
        return Field(whole=True)
    across = "softmax" in name and any((given["dim"] - axis.dim) % len(before) == 0 for axis in axes)
    return Field(axes, field.whole or across or name in _MIXING)


def _along(name: str, given: Mapping[str, Any], axis: Axis, count: int, dimensions: int) -> Axis:
    cells, ratio = np.arange(count), len(axis.first) / count

    def option(key: str, default: int = 1) -> int:
        value = given.get(key) or default
        return value if isinstance(value, int) else int(value[max(axis.dim, -len(value))])

    if name in ("conv2d", "conv_transpose2d", "max_pool2d", "max_pool2d_with_indices", "avg_pool2d"):
        kernel = given["weight"].shape[axis.dim] if "weight" in given else option("kernel_size")
        stride, reach = option("stride", kernel), option("dilation") * (kernel - 1)
        padding = (
            reach // 2 * (given["padding"] == "same") if isinstance(given["padding"], str) else option("padding", 0)
        )
        if name == "conv_transpose2d":
            return axis.reading(-((reach - cells - padding) // stride), (cells + padding) // stride, 1 / stride)
        return axis.reading(cells * stride - padding, cells * stride - padding + reach, stride)
    if name.startswith("adaptive_") and count > 1:
        return axis.reading((cells * ratio).astype(int), np.ceil((cells + 1) * ratio).astype(int) - 1, ratio)
    if name.startswith(("upsample_nearest", "pixel_shuffle")):
        nearest = (cells * ratio).astype(int)
        return axis.reading(nearest, nearest, ratio)
    if name.startswith("upsample_bi"):
        places = np.linspace(0, len(axis.first) - 1, count) if given["align_corners"] else (cells + 0.5) * ratio - 0.5
        more = int("cubic" in name)
        low, high = np.floor(places).astype(int) - more, np.ceil(places).astype(int) + more
        return axis.reading(low.clip(0), high.clip(max=len(axis.first) - 1), ratio)
    if name in ("pad", "constant_pad_nd"):
        shifted = cells - [*given["pad"], *[0] * 2 * dimensions][-2 * (axis.dim + 1)]
        return axis.reading(shifted, shifted, 1)
    if name == "slice" and (given["dim"] - axis.dim) % dimensions == 0:
        kept = np.arange(len(axis.first))[given["start"] : given["end"] : given["step"]]
        return axis.reading(kept, kept, given["step"])
    return axis
