"""The model card: all that is needed, beside the weights, to run a model and to credit it."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

from foveal.caller import option
from foveal.errors import UsageError

FORMAT_VERSION = 3
METADATA_KEY = "foveal"
CUSTOM = "custom"
"""In place of an architecture or a backbone: the user's own module, which only the file's graph describes."""
MIN_SIDE, MAX_SIDE = 32, 4096
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

Task = Literal["classify", "detect"]
Size = tuple[int, int]
"""Width and height, in pixels."""
SizeLike = int | str | Size
Conf = float | Mapping[str, float]
"""A threshold for all classes, or thresholds by class name."""
Levels = tuple[float, float] | Literal["image", "type"]

_Side = Annotated[int, msgspec.Meta(ge=MIN_SIDE, le=MAX_SIDE)]


class Preprocessing(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How an upright RGB image becomes the network's input.

    Attributes:
        size: The input's width and height.
        crop: The fraction that a centre crop keeps. None stretches the whole image to `size`.
        resample: `bilinear` is OpenCV's, without antialiasing. `bicubic` is Pillow's, with it.
            `area` averages blocks of pixels until the image is under twice the size, then goes on bilinearly.
        mean, std: Per RGB channel, on the scale 0 to 255.
        levels: For images of more than 8 bits, the values that become black and white. `image` fits them to each
            image. `type` takes the range of 16 bits or, for floats, 0 to 1 or 255.

    Example:
        >>> foveal.load("foveal-n").card.preprocessing.size
        (224, 224)
    """

    size: tuple[_Side, _Side]
    crop: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    resample: Literal["bilinear", "bicubic", "area"] = "area"
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    levels: Levels = "image"

    def __post_init__(self) -> None:
        if isinstance(self.levels, tuple) and not self.levels[0] < self.levels[1]:
            raise ValueError("`levels` must rise from black to white")


class Decoding(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A detector's default thresholds.

    Attributes:
        conf: Detections must score above this.
        class_conf: Thresholds by class name, in place of `conf`.
        scoring_conf: The threshold when measuring AP, which needs the weak detections too.
        iou: The IoU threshold of NMS.
        limit: The most detections per image.
        inclusive: Overlaps count the last row and column of pixels too, as RFB Net's authors do.
        voc_shift: Pixels added to boxes for VOC scores and files, for weights trained on labels minus one.

    Example:
        >>> foveal.load("foveal-n").card.decoding.iou
        0.55
    """

    conf: float = 0.3
    class_conf: dict[str, float] = {}
    scoring_conf: float = 0.001
    iou: float = 0.55
    limit: int = 300
    inclusive: bool = False
    voc_shift: float = 0.0

    def thresholds(self, classes: Sequence[str]) -> list[float]:
        return [self.class_conf.get(name, self.conf) for name in classes]

    def with_conf(self, conf: Conf) -> Decoding:
        """One threshold for all classes, or new ones for some."""
        if isinstance(conf, Mapping):
            return msgspec.structs.replace(self, class_conf=self.class_conf | dict(conf))
        return msgspec.structs.replace(self, conf=conf, class_conf={})

    def for_scoring(self) -> Decoding:
        return self.with_conf(self.scoring_conf)


class Card(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a model file or an export says about itself.

    Attributes:
        architecture, options: A registry name and its builder's options.
        classes, original_ids: The names in order, and their COCO or WordNet ids, if any.
        origin, licence: Where the weights came from, and their terms.
        training: The recipe and its validation scores.

    Example:
        >>> card = foveal.load("foveal-n").card
        >>> card.task, card.classes[:2]
        ('detect', ('person', 'bicycle'))
    """

    format_version: int = FORMAT_VERSION
    architecture: str
    options: dict[str, Any] = {}
    task: Task
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    original_ids: tuple[int | str, ...] | None = None
    preprocessing: Preprocessing
    decoding: Decoding = Decoding()
    origin: str = ""
    licence: str = ""
    training: dict[str, Any] = {}

    @property
    def is_custom(self) -> bool:
        return CUSTOM in (self.architecture, self.options.get("backbone"))

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def resized(self, size: SizeLike | None) -> Card:
        """This card for another input size. None changes nothing."""
        return self if size is None else self.with_preprocessing(size=parse_size(size))

    def with_preprocessing(self, **changes: object) -> Card:
        return msgspec.structs.replace(self, preprocessing=msgspec.structs.replace(self.preprocessing, **changes))


def parse_size(size: SizeLike) -> Size:
    """Read `320`, `"320"`, `"640x480"` or `(640, 480)` as a width and a height."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX*\u00d7]\s*(\d{1,9}))?\s*", text):
        sides = int(match[1]), int(match[2] or match[1])
        if all(MIN_SIDE <= side <= MAX_SIDE for side in sides):
            return sides
    raise UsageError(f"{option('size')} takes N or WxH, each from {MIN_SIDE} to {MAX_SIDE}, not {text!r}.")
