"""Users' own modules, as classifiers and as detectors' backbones."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from foveal.caller import option
from foveal.card import Size
from foveal.errors import UsageError, first_line
from foveal.models.pyramid import STRIDES

_PROBE_SIDE = 128


class ModulePyramid(nn.Module):
    """Any CNN's last maps at strides 8, 16 and 32; `channels` lists their widths.

    They are the network's own outputs if it returns such maps, and otherwise those of its layers.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        with _recording(network, [name for name, _ in network.named_modules()]) as outputs:
            trial_run(network, (_PROBE_SIDE, _PROBE_SIDE))
        calls = Counter(name for name, _ in outputs)
        by_side = {
            maps.shape[2]: (name, index, maps.shape[1])
            for name, output in outputs
            for index, maps in enumerate(output)
            if calls[name] == 1 and maps.ndim == 4 and maps.shape[2] == maps.shape[3]
        }
        if not all(_PROBE_SIDE // stride in by_side for stride in STRIDES):
            raise UsageError(f"This {type(network).__name__} cannot be a backbone: it needs maps at strides 8, 16, 32.")
        chosen = [by_side[_PROBE_SIDE // stride] for stride in STRIDES]
        self.taps = [(name, index) for name, index, _ in chosen]
        self.channels = [channels for _, _, channels in chosen]

    def forward(self, images: Tensor) -> list[Tensor]:
        with _recording(self.network, {name for name, _ in self.taps}) as outputs:
            self.network(images)
        return [dict(outputs)[name][index] for name, index in self.taps]


@contextmanager
def _recording(network: nn.Module, names: Iterable[str]) -> Iterator[list[tuple[str, list[Tensor]]]]:
    """Collect these layers' outputs, in the order in which the layers finish."""
    outputs: list[tuple[str, list[Tensor]]] = []

    def record(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
        outputs.append((name, _tensors(output)))

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(record, name)))
        yield outputs


def _tensors(output: object) -> list[Tensor]:
    values = output.values() if isinstance(output, dict) else output if isinstance(output, list | tuple) else [output]
    return [value for value in values if isinstance(value, Tensor)]


@torch.no_grad()
def trial_run(network: nn.Module, size: Size) -> object:
    """What the network makes of two blank images. It is left in evaluation mode."""
    width, height = size
    try:
        return network.eval()(torch.zeros(2, 3, height, width))
    except (RuntimeError, ValueError, AssertionError, TypeError) as error:
        raise UsageError(
            f"This {type(network).__name__} fails on RGB images of {width}x{height} ({first_line(error)}). "
            f"Give the size that it takes as {option('size')}."
        ) from error


def count_outputs(network: nn.Module, size: Size) -> int:
    """The classes of a classifier."""
    output = trial_run(network, size)
    if not isinstance(output, Tensor) or output.ndim != 2:
        raise UsageError(
            f"This {type(network).__name__} is no classifier: it must return logits of shape (N, classes)."
        )
    return output.shape[1]


def takes_any_size(network: nn.Module) -> bool:
    try:
        for size in [(96, 160), (128, 96)]:
            trial_run(network, size)
    except UsageError:
        return False
    return True


def resize_class_head(network: nn.Module, size: Size, classes: int) -> None:
    """Give a classifier a new last linear layer, for this many classes."""
    outputs = count_outputs(network, size)
    linears = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if linears and linears[-1][0] and linears[-1][1].out_features == outputs:
        name, last = linears[-1]
        network.set_submodule(name, nn.Linear(last.in_features, classes).to(last.weight))
    if count_outputs(network, size) != classes:
        raise UsageError(f"This {type(network).__name__} has {outputs} outputs, and the data has {classes} classes.")


def allow_channels_last(network: nn.Module, size: Size) -> None:
    """foveal keeps maps with their channels last, and `view` fails on those. Such a network gets contiguous ones."""
    width, height = size
    network.to(memory_format=torch.channels_last)
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(2, height, width, 3).permute(0, 3, 1, 2))
    except RuntimeError:
        network.register_forward_pre_hook(_contiguous_input)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.register_forward_hook(_contiguous_output)


def _contiguous_input(_network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()


def _contiguous_output(_layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    return output.contiguous()


def training_state(network: nn.Module) -> Literal["trained", "untrained", "mixed"]:
    """As far as its BatchNorms' statistics show. A network without any may be either, so it counts as mixed."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    states = {bool(norm.running_mean.any()) for norm in norms if norm.running_mean is not None}
    return "mixed" if len(states) != 1 else "trained" if states.pop() else "untrained"
