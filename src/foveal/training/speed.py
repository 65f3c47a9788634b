"""What makes training quick on a CPU: less of a pretrained backbone to differentiate, and no memory to map anew."""

import copy
import ctypes
import platform

import torch
from torch import Tensor, nn

from foveal.models.detector import Detector
from foveal.models.device import autocast
from foveal.models.folding import foldable_pairs, folded, remainder
from foveal.nn import SKConv
from foveal.training.gradients import Depthwise


class _Convolution(nn.Module):
    """A convolution with its BatchNorm's stored statistics folded in. Both still learn, at the cost of one layer."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d | None) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = (self.conv.weight, self.conv.bias) if self.norm is None else folded(self.conv, self.norm)
        if features.is_cpu and Depthwise.fits(self.conv):
            output: Tensor = Depthwise.apply(features, weight, bias, self.conv)
        elif features.is_cpu and (self.conv.groups > 1 or min(features.shape[2:]) < 4):
            # In bfloat16, oneDNN finds a grouped kernel's gradient many times slower,
            # and returns uninitialised memory as that of a strided kernel on a map one cell wide.
            with autocast(features.device, enabled=False):
                output = self.conv._conv_forward(features.float(), weight, bias).to(features.dtype)
        else:
            output = self.conv._conv_forward(features, weight, bias)
        return output


def backbone_of(network: nn.Module) -> nn.Module:
    return network.get_submodule("backbone") if isinstance(network, Detector) else network


def training_view(network: nn.Module, *, finetune: bool) -> nn.Module:
    """A network for the training steps, which shares every tensor with this one.

    With `finetune`, the backbone keeps its BatchNorm statistics, and its layers up to stride 4 are frozen, since
    their large maps cost most and hold the most general features. On a CPU, its depthwise kernels are frozen too.
    """
    device = next(network.parameters()).device
    view = copy.deepcopy(network, {id(tensor): tensor for tensor in [*network.parameters(), *network.buffers()]})
    backbone, names = backbone_of(view), {layer: name for name, layer in view.named_modules()}
    norms = dict(foldable_pairs(backbone)) if finetune else {}
    if finetune:
        in_units = {layer for unit in backbone.modules() if isinstance(unit, SKConv) for layer in unit.modules()}
        for layer in _early_layers(view, backbone, device):
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)
        for conv, norm in norms.items():
            if device.type == "cpu" and conv.groups > 1 and conv not in in_units:
                nn.ModuleList([conv, norm]).requires_grad_(False)
    view.train()
    for layer, name in names.items():
        if type(layer) is nn.Conv2d and (
            layer in norms or (device.type == "cpu" and max(layer.groups, *layer.stride) > 1)
        ):
            view.set_submodule(name, _Convolution(layer, norms.get(layer)))
            if layer in norms:
                view.set_submodule(names[norms[layer]], remainder(norms[layer]))
    for layer in backbone.modules() if finetune else []:
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()
    return view


def _early_layers(network: nn.Module, backbone: nn.Module, device: torch.device) -> list[nn.Module]:
    """The layers that run before the maps first shrink to an eighth of the image."""
    side = 128
    calls: list[tuple[nn.Module, bool]] = []

    def note(layer: nn.Module, _inputs: object, output: object) -> None:
        calls.append((layer, isinstance(output, Tensor) and output.ndim == 4 and 1 < output.shape[2] <= side // 8))

    hooks = [layer.register_forward_hook(note) for layer in backbone.modules() if list(layer.parameters(recurse=False))]
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, side, side, device=device))
    for hook in hooks:
        hook.remove()
    first_small = next((row for row, (_, small) in enumerate(calls) if small), 0)
    return [layer for layer, _ in calls[:first_small]]


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps each one, and every step pays for the page faults again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(most_mappings, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
