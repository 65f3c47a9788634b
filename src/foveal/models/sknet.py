"""The SK paper's classifiers, its baselines, and timm's variants."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypedDict, Unpack

from torch import Tensor, nn

from foveal.nn import SKConv
from foveal.nn.layers import ConvNorm, SqueezeExcite
from foveal.nn.selection import Gate

MOMENTUM = 0.05
_layer = partial(ConvNorm, momentum=MOMENTUM)


class SKOptions(TypedDict, total=False):
    """The options of `SKConv` that a whole network passes on."""

    kernels: int | Sequence[int]
    dilations: int | Sequence[int]
    reduction: int
    min_hidden: int
    split_input: bool
    norm: bool
    relu: bool
    momentum: float


class Residual(nn.Module):
    """ReLU of a body plus a shortcut, which is a 1x1 convolution where the shape changes."""

    def __init__(self, body: Sequence[nn.Module], in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        same = stride == 1 and in_channels == out_channels
        self.shortcut = nn.Identity() if same else _layer(in_channels, out_channels, stride=stride, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.body(features)
        return output.add_(self.shortcut(features)).relu_()


class SKNet(nn.Module):
    """A stem, stages of residual units, and a linear classifier. Maps (N, 3, H, W) to (N, classes) logits.

    Args:
        unit: Builds a unit from its input channels, output channels and stride.
        stem: `caffe` is the released model's unpadded max-pool, `padded` is timm's, `cifar` is one 3x3.
    """

    def __init__(
        self,
        classes: int,
        unit: Callable[[int, int, int], nn.Module],
        depths: Sequence[int],
        width: int,
        stem: Literal["caffe", "padded", "cifar"],
    ) -> None:
        super().__init__()
        channels = min(64, width)
        self.stem: nn.Module = _layer(3, channels, 3) if stem == "cifar" else _layer(3, channels, 7, stride=2)
        self.pool: nn.Module = nn.Identity()
        if stem != "cifar":
            self.pool = nn.MaxPool2d(3, 2, ceil_mode=True) if stem == "caffe" else nn.MaxPool2d(3, 2, padding=1)
        self.stages = nn.Sequential()
        for index, depth in enumerate(depths):
            first = unit(channels, width << index, 2 if index else 1)
            channels = width << index
            self.stages.append(nn.Sequential(first, *(unit(channels, channels, 1) for _ in range(depth - 1))))
        self.classifier = nn.Linear(channels, classes)
        self.channels = [width << index for index in range(len(depths))]

        gates = {layer for gate in self.modules() if isinstance(gate, Gate) for layer in gate.modules()}
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer not in gates:
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.zeros_(self.classifier.bias)

    def features(self, images: Tensor) -> list[Tensor]:
        """Each stage's output; `channels` lists their widths."""
        maps = [self.pool(self.stem(images))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.stages(self.pool(self.stem(images))).mean((2, 3)))
        return logits


def sknet(
    classes: int,
    *,
    depths: Sequence[int] = (3, 4, 6, 3),
    width: int = 256,
    inner: float = 0.5,
    stem: Literal["caffe", "padded", "cifar"] = "caffe",
    middle: Literal["sk", "sum", "plain", "se"] = "sk",
    groups: int | Sequence[int] = 32,
    **branches: Unpack[SKOptions],
) -> SKNet:
    """ResNeXt with a choice of middle block.

    Args:
        width: The first stage's output channels. Each later stage doubles it.
        inner: A unit's inner width, as a multiple of its output.
        middle: An SK unit, its branches added, ResNeXt's one 3x3, or that with SENet's gate.
        branches: `SKConv`'s options, such as `dilations=(1, 2, 3)`, or `dilations=(2,)` for one branch alone.
    """
    if middle not in ("sk", "sum", "plain", "se"):
        raise ValueError(f"middle must be sk, sum, plain or se, not {middle!r}")
    if middle in ("plain", "se"):
        branches.setdefault("dilations", 1)

    def bottleneck(in_channels: int, out_channels: int, stride: int) -> nn.Module:
        channels = int(out_channels * inner)
        body = [
            _layer(in_channels, channels),
            SKConv(channels, stride=stride, groups=groups, select=middle == "sk", **branches),
            _layer(channels, out_channels, relu=False),
            *([SqueezeExcite(out_channels)] if middle == "se" else []),
        ]
        return Residual(body, in_channels, out_channels, stride)

    return SKNet(classes, bottleneck, depths, width, stem)


def skresnet(classes: int, *, depths: Sequence[int]) -> SKNet:
    """timm's SK-ResNet: a basic block whose first convolution is a dense SK unit with split input."""

    def basic(in_channels: int, out_channels: int, stride: int) -> nn.Module:
        unit = SKConv(in_channels, out_channels, stride=stride, groups=1, reduction=8, min_hidden=16, split_input=True)
        return Residual([unit, _layer(out_channels, out_channels, 3, relu=False)], in_channels, out_channels, stride)

    return SKNet(classes, basic, depths, 64, "padded")


def sk_shufflenet(classes: int, *, multiplier: Literal["0_5", "1_0"]) -> nn.Module:
    """ShuffleNetV2 with depthwise SK units. A reconstruction: the paper does not give their settings in full."""
    from torchvision.models import get_model

    network: nn.Module = get_model(f"shufflenet_v2_x{multiplier}", num_classes=classes)
    for branch in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in enumerate(list(branch)):
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                channels = layer.in_channels
                branch[index] = SKConv(channels, stride=layer.stride[0], groups=channels, reduction=4, relu=False)
                branch[index + 1] = nn.Identity()
    return network
