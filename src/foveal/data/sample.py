"""What every reader gives."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveal.arrays import BoolArray, FloatArray, ImageArray, IntArray
from foveal.card import Size, Task
from foveal.data.images import ImageSource
from foveal.errors import FovealError

_NO_BOXES = np.zeros((0, 4)), np.zeros(0, bool), np.zeros(0, bool), np.zeros(0)


@dataclass(slots=True, eq=False)
class Sample:
    """One image and its labels. A classification sample has one class id and no boxes.

    Attributes:
        boxes: x1, y1, x2, y2 in pixels of the upright image, one row per class id.
        size: The upright image's width and height, where reading the labels needed it.
        difficult, crowd, areas: Per box, as VOC and COCO define them.
        image_id: The image's id in a COCO file.
        pixels: The image itself, if it has no file of its own.
        unlabelled_class_ids: Where data sets are joined, the classes that this sample's own set does not label.
        has_labels: False for a YOLO image without a label file, which counts as background.

    Example:
        >>> sample = foveal.read_dataset("my-photos").splits["train"][0]
        >>> sample.path.name, sample.boxes.shape
        ('train0.jpg', (2, 4))
    """

    file: str
    class_ids: IntArray
    boxes: FloatArray
    difficult: BoolArray
    crowd: BoolArray
    areas: FloatArray
    size: Size | None = None
    image_id: int | str | None = None
    pixels: ImageArray | None = None
    has_labels: bool = True
    unlabelled_class_ids: tuple[int, ...] = ()

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def source(self) -> ImageSource:
        """What to give a model."""
        return self.file if self.pixels is None else self.pixels

    def with_unlabelled_as_crowds(self) -> Sample:
        """A class that is not labelled here is neither object nor background, as in a crowd that fills the image."""
        if not (count := len(self.unlabelled_class_ids)) or self.size is None:
            return self
        return replace(
            self,
            class_ids=np.append(self.class_ids, self.unlabelled_class_ids),
            boxes=np.vstack([self.boxes, np.tile([0, 0, *self.size], (count, 1))]),
            difficult=np.append(self.difficult, [False] * count),
            crowd=np.append(self.crowd, [True] * count),
            areas=np.append(self.areas, [self.size[0] * self.size[1]] * count),
            unlabelled_class_ids=(),
        )


def class_sample(file: str, class_ids: IntArray, pixels: ImageArray | None = None) -> Sample:
    return Sample(file, class_ids, *_NO_BOXES, None, None, pixels)


class Problem(NamedTuple):
    """Something wrong in a file, and what was done about it.

    Attributes:
        skipped: An image was left out because of it.

    Example:
        >>> print(foveal.Problem("a.xml", "a box has no area, and is dropped."))
        a.xml: a box has no area, and is dropped.
    """

    file: str
    message: str
    skipped: bool = False

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


def unreadable(file: str, error: FovealError) -> Problem:
    return Problem(file, f"{str(error).removeprefix(f'{file}: ').rstrip('.')}. It is left out.", skipped=True)


@dataclass(eq=False)
class Dataset:
    """Labelled images.

    Attributes:
        classes, original_ids: The names that class ids index, and a COCO file's own ids for them.
        splits: The samples of `train`, `val` and `test`, as far as the data has them.
        problems: What was corrected or left out. Every file is used, is known clutter, or is named here.
        decisions: What was concluded from the files, and why.

    Example:
        >>> foveal.read_dataset("my-photos").classes
        ['disc', 'square']
    """

    path: Path
    format: str
    task: Task
    classes: list[str]
    splits: dict[str, list[Sample]] = field(repr=False)
    original_ids: list[int | str] | None = None
    problems: list[Problem] = field(default_factory=list, repr=False)
    decisions: list[str] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        """The name of its folder or file, without the way there."""
        return self.path.absolute().name
