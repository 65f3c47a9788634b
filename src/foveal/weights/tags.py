"""The trained weights that have a name, written `architecture.tag` as in timm. A bare name means its first tag."""

from dataclasses import dataclass
from pathlib import Path

from foveal.files import cache_folder
from foveal.weights.class_names import VOC

SHIPPED_FOLDER = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Tag:
    """One set of trained weights.

    Attributes:
        timm: The timm weights that are downloaded on first use. Without them, the weights ship in the package.
        classes: Keep only these classes of the file, under these names and in this order.
    """

    architecture: str
    name: str
    timm: str | None = None
    classes: tuple[str, ...] | None = None

    @property
    def full_name(self) -> str:
        return f"{self.architecture}.{self.name}"

    @property
    def path(self) -> Path:
        """The model file. For weights from the hub, it exists once they are downloaded."""
        folder = cache_folder() / "weights" if self.timm else SHIPPED_FOLDER
        return folder / f"{self.architecture}.safetensors"


TAGS = (
    Tag("foveal-n", "coco"),
    Tag("foveal-n", "voc", classes=VOC),
    Tag("foveal-s", "coco"),
    Tag("foveal-s", "voc", classes=VOC),
    Tag("foveal-l", "coco"),
    Tag("foveal-l", "voc", classes=VOC),
    Tag("sk-mobilenetv3", "in1k", timm="mobilenetv3_large_100.ra_in1k"),
    Tag("sk-resnet18", "in1k", timm="resnet18.a1_in1k"),
    Tag("skresnet18", "in1k", timm="skresnet18.ra_in1k"),
    Tag("skresnet34", "in1k", timm="skresnet34.ra_in1k"),
    Tag("skresnext50", "in1k", timm="skresnext50_32x4d.ra_in1k"),
)


def find_tag(name: str) -> Tag | None:
    """The tag that a full or bare name means."""
    return next((tag for tag in TAGS if name in (tag.full_name, tag.architecture)), None)
