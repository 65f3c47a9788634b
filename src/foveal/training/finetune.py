"""What makes training quick: less of a pretrained backbone to differentiate, and BatchNorms folded away."""

import copy
import math

import torch
from torch import Tensor, nn

from foveal.card import Size
from foveal.compile.fold_batchnorm import after_folding, fold_batchnorm, foldable_pairs
from foveal.models.detector import Detector
from foveal.nn import SKConv
from foveal.training.cpu_conv import conv2d, cpu_conv2d


class _TrainingConv(nn.Module):
    """A convolution with its BatchNorm's stored statistics folded in. Both still learn, at the cost of one layer."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d | None) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, features: Tensor) -> Tensor:
        conv = self.conv
        weight, bias = (conv.weight, conv.bias) if self.norm is None else fold_batchnorm(conv, self.norm)
        return (cpu_conv2d if features.is_cpu else conv2d)(features, weight, bias, conv)


def backbone_of(network: nn.Module) -> nn.Module:
    return network.get_submodule("backbone") if isinstance(network, Detector) else network


def prepare_for_training(network: nn.Module, size: Size, *, finetune: bool, is_trained: bool = False) -> nn.Module:
    """A network for the training steps, which shares every tensor with this one. It takes images of `size`.

    With `finetune`, the backbone keeps its BatchNorm statistics, and its layers up to stride 4 are frozen, since
    their large maps cost most and hold the most general features. On a CPU, its depthwise kernels are frozen too.
    If all of the network `is_trained`, every BatchNorm keeps its statistics: those of small batches are noisy.
    """
    device = next(network.parameters()).device
    shared = {id(tensor): tensor for tensor in [*network.parameters(), *network.buffers()]}
    prepared = copy.deepcopy(network, shared)
    backbone = backbone_of(prepared)
    with_fixed_statistics = prepared if is_trained else backbone if finetune else nn.Identity()
    norms = dict(foldable_pairs(backbone)) if finetune else {}
    if finetune:
        _freeze_early_layers(backbone, size, device)
        if device.type == "cpu":
            _freeze_grouped_convs(backbone, norms)

    for part in prepared.children() if is_trained else []:
        norms |= {} if part is backbone else dict(foldable_pairs(part))

    prepared.train()
    names = {layer: name for name, layer in prepared.named_modules()}
    for conv, name in names.items():
        if type(conv) is not nn.Conv2d or conv._forward_hooks:
            continue
        if conv in norms:
            prepared.set_submodule(name, _TrainingConv(conv, norms[conv]))
            prepared.set_submodule(names[norms[conv]], after_folding(norms[conv]))
        elif device.type == "cpu" and max(conv.groups, *conv.stride) > 1:
            prepared.set_submodule(name, _TrainingConv(conv, None))
    for layer in with_fixed_statistics.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()
    return prepared


def _freeze_early_layers(backbone: nn.Module, size: Size, device: torch.device) -> None:
    """Freeze the layers that run before the maps first shrink to an eighth of the image."""
    width, height = size
    calls: list[tuple[nn.Module, bool]] = []

    def record(layer: nn.Module, _inputs: object, output: object) -> None:
        is_small_map = isinstance(output, Tensor) and output.ndim == 4 and 1 < output.shape[2] <= math.ceil(height / 8)
        calls.append((layer, is_small_map))

    layers = [layer for layer in backbone.modules() if list(layer.parameters(recurse=False))]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    with torch.no_grad():
        backbone.eval()(torch.zeros(1, 3, height, width, device=device))
    for hook in hooks:
        hook.remove()
    first_small = next((index for index, (_, is_small_map) in enumerate(calls) if is_small_map), 0)
    for layer, _ in calls[:first_small]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)


def _freeze_grouped_convs(backbone: nn.Module, norms: dict[nn.Conv2d, nn.BatchNorm2d]) -> None:
    """Their gradients are slow on a CPU. Those in SK units go on learning."""
    in_sk_units = {layer for unit in backbone.modules() if isinstance(unit, SKConv) for layer in unit.modules()}
    for conv, norm in norms.items():
        if conv.groups > 1 and conv not in in_sk_units:
            conv.requires_grad_(False)
            norm.requires_grad_(False)
