"""What every reader gives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from foveal.boxes import Flags, Floats, Integers
from foveal.card import Size, Task
from foveal.data.images import Pixels, Source


@dataclass(slots=True, eq=False)
class Sample:
    """One image and its labels. A classification sample has one class id and no boxes.

    Attributes:
        boxes: x1, y1, x2, y2 in pixels of the upright image, one row per class id.
        size: The upright image's width and height, where reading the labels needed it.
        difficult, crowd, areas: Per box, as VOC and COCO define them.
        image_id: The image's id in a COCO file.
        pixels: The image itself, if it has no file of its own.
    """

    file: str
    class_ids: Integers
    boxes: Floats
    difficult: Flags
    crowd: Flags
    areas: Floats
    size: Size | None = None
    image_id: int | str | None = None
    pixels: Pixels | None = None

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def source(self) -> Source:
        """What to give a model."""
        return self.file if self.pixels is None else self.pixels


class Problem(NamedTuple):
    """Something amiss in a file, and what was done about it. `skipped` means that an image was lost to it."""

    file: str
    message: str
    skipped: bool = False

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


@dataclass(eq=False)
class Dataset:
    """Samples by split (`train`, `val`, `test`). Class ids index `classes`; `original_ids` holds COCO's own."""

    path: Path
    format: str
    task: Task
    classes: list[str]
    splits: dict[str, list[Sample]] = field(repr=False)
    original_ids: list[int | str] | None = None
    problems: list[Problem] = field(default_factory=list, repr=False)
