"""Every architecture by name, with the input and thresholds that it comes with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace
from torch import nn

from foveal.card import Card, Decoding, Preprocessing, Task
from foveal.errors import FovealError, UsageError, first_line, unknown
from foveal.models.compact import Compact
from foveal.models.face import FaceDetector
from foveal.models.pyramid import SKNetPyramid, TimmPyramid
from foveal.models.selective import selective_classifier
from foveal.models.sknet import sk_shufflenet, sknet, skresnet
from foveal.models.ssd import mobile_detector, vgg_detector

Paper = Literal["imagenet", "light", "cifar", "vgg", "mobile", "face"]


@dataclass(frozen=True)
class Architecture:
    """One row of the registry.

    Attributes:
        build: Takes the class count and options. With `imagenet`, it also takes `pretrained`.
        paper: Which published recipe `--recipe paper` follows.
        imagenet: It can start from ImageNet weights, whole (a classifier) or in its backbone (a detector).
        specialised: Its backbone has only ever seen its own classes, so for others all of it must learn.
        timm: The timm network whose hub weights it takes.
        options: Defaults that are written into each card, so that they can change without harm to old files.
    """

    task: Task
    build: Callable[..., nn.Module]
    preprocessing: Preprocessing
    classes: int
    paper: Paper | None = None
    decoding: Decoding = field(default_factory=Decoding)
    imagenet: bool = False
    specialised: bool = False
    timm: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


def _compact(classes: int, *, backbone: str, pretrained: bool = False, **options: Any) -> Compact:
    if backbone not in ARCHITECTURES:
        return Compact(classes, TimmPyramid(backbone, pretrained=pretrained), **options)
    from foveal.models.store import create

    if lookup(backbone).task != "classify":
        raise UsageError(f"{backbone} is a detector, not a backbone. Choose an SKNet, or one of timm's networks.")
    return Compact(classes, SKNetPyramid(create(backbone, pretrained=pretrained)), **options)


_IMAGENET = Preprocessing(size=(224, 224), crop=0.875)
_TIMM = replace(_IMAGENET, resample="bicubic")
_RFB_DECODING = Decoding(conf=0.3, iou=0.45, limit=200, inclusive=True)
_FACE_DECODING = Decoding(conf=0.6, iou=0.3, limit=1500)


def _sk(build: Callable[..., nn.Module], paper: Paper = "imagenet", **fixed: Any) -> Architecture:
    return Architecture("classify", partial(build, **fixed), _IMAGENET, 1000, paper)


def _timm(name: str, build: Callable[..., nn.Module], **fixed: Any) -> Architecture:
    return Architecture("classify", partial(build, **fixed), _TIMM, 1000, "imagenet", timm=name)


def _selective(base: str, crop: float, paper: Paper) -> Architecture:
    build = partial(selective_classifier, base=base)
    return Architecture("classify", build, replace(_TIMM, crop=crop), 1000, paper, imagenet=True)


def _vgg(side: Literal[300, 512], **fixed: Any) -> Architecture:
    preprocessing = Preprocessing(size=(side, side), resample="bilinear")
    build = partial(vgg_detector, side=side, **fixed)
    return Architecture("detect", build, preprocessing, 20, "vgg", _RFB_DECODING, imagenet=True)


def _mobile(**fixed: Any) -> Architecture:
    preprocessing = Preprocessing(size=(300, 300), resample="bilinear", mean=(127.5,) * 3, std=(127.5,) * 3)
    build = partial(mobile_detector, **fixed)
    return Architecture("detect", build, preprocessing, 20, "mobile", _RFB_DECODING, imagenet=True)


def _face(width: int, height: int) -> Architecture:
    preprocessing = Preprocessing(size=(width, height), resample="bilinear", mean=(127,) * 3, std=(128,) * 3)
    return Architecture("detect", FaceDetector, preprocessing, 1, "face", _FACE_DECODING, specialised=True)


def _foveal(side: int, backbone: str, widths: Sequence[int]) -> Architecture:
    options = {"backbone": backbone, "widths": list(widths), "block": "selective"}
    return Architecture("detect", _compact, Preprocessing(size=(side, side)), 20, imagenet=True, options=options)


ARCHITECTURES: dict[str, Architecture] = {
    "foveal-n": _foveal(192, "mobilenetv4_conv_small.e2400_r224_in1k", (32, 48, 96)),
    "foveal-s": _foveal(256, "efficientnet_lite0.ra_in1k", (48, 96, 144)),
    "sk-mobilenetv3": _selective("mobilenetv3_large_100.ra_in1k", 0.875, "light"),
    "sk-resnet18": _selective("resnet18.a1_in1k", 0.95, "imagenet"),
    "sknet26": _sk(sknet, depths=(2, 2, 2, 2)),
    "sknet50": _sk(sknet),
    "sknet101": _sk(sknet, depths=(3, 4, 23, 3)),
    "sknet29": Architecture(
        "classify",
        partial(sknet, depths=(3, 3, 3), inner=2, stem="cifar", groups=16, kernels=(3, 1), reduction=32),
        Preprocessing(size=(32, 32)),
        10,
        "cifar",
    ),
    "sk-shufflenetv2-0.5": _sk(sk_shufflenet, "light", multiplier="0_5"),
    "sk-shufflenetv2-1.0": _sk(sk_shufflenet, "light", multiplier="1_0"),
    "resnext50": _sk(sknet, middle="plain"),
    "senet50": _sk(sknet, middle="se"),
    "skresnet18": _timm("skresnet18.ra_in1k", skresnet, depths=(2, 2, 2, 2)),
    "skresnet34": _timm("skresnet34.ra_in1k", skresnet, depths=(3, 4, 6, 3)),
    "skresnext50": _timm("skresnext50_32x4d.ra_in1k", sknet, stem="padded"),
    "rfbnet300-vgg": _vgg(300),
    "rfbnet512-vgg": _vgg(512),
    "rfbnet512e-vgg": _vgg(512, block="e", first="e-s"),
    "rfbnet300-mobilenet": _mobile(),
    "ssd300-vgg": _vgg(300, block="none", first="none"),
    "ssd300-mobilenet": _mobile(block="none", first="none"),
    "rfb-face-320": _face(320, 240),
    "rfb-face-640": _face(640, 480),
}


def lookup(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise unknown("model", name, ARCHITECTURES)
    return ARCHITECTURES[name]


def new_card(name: str, classes: Sequence[str], **options: Any) -> Card:
    """The card of an untrained network."""
    row = lookup(name)
    return Card(
        architecture=name,
        options=row.options | options,
        task=row.task,
        classes=tuple(classes),
        preprocessing=row.preprocessing,
        decoding=row.decoding,
    )


def build(card: Card, *, imagenet: bool = False) -> nn.Module:
    """The network that a card describes: untrained, or with what ImageNet weights it can take."""
    row = lookup(card.architecture)
    try:
        return row.build(len(card.classes), **card.options | ({"pretrained": imagenet} if row.imagenet else {}))
    except FovealError:
        raise
    except (TypeError, ValueError, KeyError, RuntimeError) as error:
        raise UsageError(f"{card.architecture} cannot be built with {card.options}: {first_line(error)}.") from error
