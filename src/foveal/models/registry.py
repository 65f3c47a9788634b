"""Every architecture by name, with the input and thresholds that it comes with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Unpack

import msgspec
from msgspec.structs import replace
from torch import nn

from foveal.card import CUSTOM, Card, Decoding, Preprocessing, Task
from foveal.errors import FovealError, UsageError, first_line, unknown_name
from foveal.models.compact import CompactDetector
from foveal.models.custom import ModulePyramid
from foveal.models.dinov2 import DINOV2, DINOv2Pyramid
from foveal.models.face import FaceDetector
from foveal.models.pyramid import SKNetPyramid, TimmPyramid
from foveal.models.selective import selective_classifier
from foveal.models.sknet import SKOptions, sk_shufflenet, sknet, skresnet
from foveal.models.ssd import mobile_detector, vgg_detector
from foveal.nn import Design

Paper = Literal["imagenet", "light", "cifar", "vgg", "mobile", "face"]


class BuildOptions(SKOptions, total=False):
    """The options of the architectures' builders. Each builder takes those of its own family.

    Attributes:
        backbone: For the `foveal` detectors: one of timm's networks, or an SKNet.
        widths, depths, bottom_up: Their neck's channels and blocks at strides 8, 16 and 32, and its bottom-up path.
        block: A detector's RFB variant, a `Design` of your own, or `none`.
        first, priors, relu6: For RFB Net and SSD: the variant on the finest map, the priors' sizes, and MobileNet's
            activation.
        depths, width, inner, stem, middle, groups: For SKNets: the units in each stage, the first stage's channels,
            a unit's inner width as a multiple of its output, the stem, the middle block, and its groups.
        select: False gives `sk-mobilenetv3` and `sk-resnet18` without SK units.

    SKNets also take `SKConv`'s options, such as `kernels` and `dilations`.

    Example:
        >>> options: foveal.BuildOptions = {"depths": [1, 1], "dilations": (1, 2, 3)}
        >>> network = foveal.create("sknet26", **options)
    """

    backbone: str
    widths: Sequence[int]
    depths: Sequence[int]
    bottom_up: bool
    block: str | Design
    first: str
    priors: Literal["voc", "coco"]
    relu6: bool
    width: int
    inner: float
    stem: Literal["caffe", "padded", "cifar"]
    middle: Literal["sk", "sum", "plain", "se"]
    groups: int | Sequence[int]
    select: bool


@dataclass(frozen=True)
class Architecture:
    """One row of the registry.

    Attributes:
        build: Takes the class count and options.
        paper: Which published recipe `recipe="paper"` follows.
        timm_base: The timm network that a classifier adds SK units to, or that a paper's detector is built on.
        is_specialised: Its backbone has only ever seen its own classes, so for others all of it must learn.
        options: Defaults that are written into each card, so that they can change without harm to old files.
    """

    task: Task
    build: Callable[..., nn.Module]
    preprocessing: Preprocessing
    classes: int
    paper: Paper | None = None
    decoding: Decoding = field(default_factory=Decoding)
    timm_base: str | None = None
    is_specialised: bool = False
    options: BuildOptions = field(default_factory=BuildOptions)

    @property
    def is_real_time(self) -> bool:
        return self.options.get("backbone") != DINOV2


def _build_compact(classes: int, *, backbone: str | nn.Module, **neck: Any) -> CompactDetector:
    if isinstance(backbone, nn.Module):
        return CompactDetector(classes, ModulePyramid(backbone), **neck)
    if backbone == DINOV2:
        return CompactDetector(classes, DINOv2Pyramid(), **neck)
    if backbone not in ARCHITECTURES:
        return CompactDetector(classes, TimmPyramid(backbone), **neck)
    if lookup(backbone).task != "classify":
        raise UsageError(f"{backbone} is a detector, not a backbone. Choose an SKNet, or one of timm's networks.")
    return CompactDetector(classes, SKNetPyramid(lookup(backbone).build(1)), **neck)


VGG16, MOBILENET_V1 = "vgg16.tv_in1k", "mobilenetv1_100.ra4_e3600_r224_in1k"
_IMAGENET = Preprocessing(size=(224, 224), crop=0.875)
_TIMM = replace(_IMAGENET, resample="bicubic")
_RFB_DECODING = Decoding(conf=0.3, scoring_conf=0.01, iou=0.45, limit=200, inclusive=True)
_FACE_DECODING = Decoding(conf=0.6, scoring_conf=0.01, iou=0.3, limit=1500)


def _sk(build: Callable[..., nn.Module], paper: Paper = "imagenet", **fixed: Any) -> Architecture:
    return Architecture("classify", partial(build, **fixed), _IMAGENET, 1000, paper)


def _timm(build: Callable[..., nn.Module], **fixed: Any) -> Architecture:
    return Architecture("classify", partial(build, **fixed), _TIMM, 1000, "imagenet")


def _selective(base: str, crop: float, paper: Paper) -> Architecture:
    build = partial(selective_classifier, base=base)
    return Architecture("classify", build, replace(_TIMM, crop=crop), 1000, paper, timm_base=base)


def _vgg(side: Literal[300, 512], **fixed: Any) -> Architecture:
    preprocessing = Preprocessing(size=(side, side), resample="bilinear")
    build = partial(vgg_detector, side=side, **fixed)
    return Architecture("detect", build, preprocessing, 20, "vgg", _RFB_DECODING, timm_base=VGG16)


def _mobile(**fixed: Any) -> Architecture:
    preprocessing = Preprocessing(size=(300, 300), resample="bilinear", mean=(127.5,) * 3, std=(127.5,) * 3)
    build = partial(mobile_detector, **fixed)
    return Architecture("detect", build, preprocessing, 20, "mobile", _RFB_DECODING, timm_base=MOBILENET_V1)


def _face(width: int, height: int) -> Architecture:
    preprocessing = Preprocessing(size=(width, height), resample="bilinear", mean=(127,) * 3, std=(128,) * 3)
    return Architecture("detect", FaceDetector, preprocessing, 1, "face", _FACE_DECODING, is_specialised=True)


def _compact(side: int, backbone: str, widths: Sequence[int], depths: Sequence[int] = (1, 1, 1)) -> Architecture:
    options = BuildOptions(
        backbone=backbone, widths=list(widths), depths=list(depths), block="selective", bottom_up=True
    )
    return Architecture("detect", _build_compact, Preprocessing(size=(side, side)), 80, options=options)


ARCHITECTURES: dict[str, Architecture] = {
    "foveal-n": _compact(224, "mobilenetv3_large_100.ra_in1k", widths=(48, 64, 96)),
    "foveal-s": _compact(256, "efficientnet_lite0.ra_in1k", widths=(64, 96, 144)),
    "foveal-l": _compact(320, DINOV2, widths=(128, 240, 288), depths=(1, 2, 1)),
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
    "skresnet18": _timm(skresnet, depths=(2, 2, 2, 2)),
    "skresnet34": _timm(skresnet, depths=(3, 4, 6, 3)),
    "skresnext50": _timm(sknet, stem="padded"),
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
    """A row of the registry, or one for any of timm's classifiers."""
    if name in ARCHITECTURES:
        return ARCHITECTURES[name]
    if name == CUSTOM:
        return Architecture("classify", nn.Identity, Preprocessing(size=(224, 224)), 1000, "imagenet")
    if not is_architecture(name):
        raise unknown_name("model", name, ARCHITECTURES)
    import timm

    config = timm.get_pretrained_cfg(name)
    preprocessing = timm_preprocessing(config.to_dict()) if config else _TIMM
    build = partial(selective_classifier, base=name)
    return Architecture("classify", build, preprocessing, 1000, "imagenet", timm_base=name, options={"select": False})


def is_architecture(name: str) -> bool:
    if name in ARCHITECTURES:
        return True
    import timm

    return timm.is_model(name) and ("." not in name or name in timm.list_pretrained())


def timm_preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    """From one of timm's `pretrained_cfg`."""
    _, height, width = config["input_size"]
    mean, std = (tuple(round(255 * value, 4) for value in config[key]) for key in ("mean", "std"))
    return replace(_TIMM, size=(width, height), crop=min(1, config.get("crop_pct") or 1), mean=mean, std=std)


def new_card(name: str, classes: Sequence[str], **options: Unpack[BuildOptions]) -> Card:
    """The card of an untrained network."""
    row = lookup(name)
    return Card(
        architecture=name,
        options=msgspec.json.decode(msgspec.json.encode({**row.options, **options})),
        task=row.task,
        classes=tuple(classes),
        preprocessing=row.preprocessing,
        decoding=row.decoding,
    )


def build(card: Card, backbone: nn.Module | None = None) -> nn.Module:
    """The network that a card describes, with random weights. `backbone` is the user's, if the card calls for one."""
    try:
        options = card.options if backbone is None else card.options | {"backbone": backbone}
        if isinstance(options.get("block"), dict):
            options = options | {"block": msgspec.convert(options["block"], Design)}
        return lookup(card.architecture).build(len(card.classes), **options)
    except FovealError:
        raise
    except (TypeError, ValueError, KeyError, RuntimeError) as error:
        raise UsageError(f"{card.architecture} cannot be built with {card.options}: {first_line(error)}.") from error
