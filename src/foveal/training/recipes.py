"""How to train, as data: the default recipes and those of the papers."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

from foveal.card import Card, Size
from foveal.errors import UsageError
from foveal.models.registry import Paper, lookup
from foveal.training import augment, augment_papers
from foveal.training.batches import Augment

RecipeName = Literal["default", "paper"]


@dataclass(frozen=True)
class Published:
    """A paper's SGD schedule. The rate falls tenfold at each of `drops`; all times are in its own epochs."""

    epochs: int
    batch: int
    decay: float
    drops: tuple[int, ...]
    warmup: int = 0


@dataclass(frozen=True)
class Recipe:
    """`overlap` is the IoU at which an SSD prior matches; `smoothing` is for a classifier's labels."""

    augment: Augment
    rate: float
    published: Published | None = None
    overlap: float = 0.5
    smoothing: float = 0.1

    def pace(self, progress: float, step: int = 0) -> float:
        """The fraction of the peak rate at this point of a run. A shorter run shrinks the whole schedule.

        The default rate also cools with the steps taken: what suits a run of minutes makes one of hours forget.
        """
        if paper := self.published:
            epoch = progress * paper.epochs
            if epoch < paper.warmup:
                return (1e-6 + (self.rate - 1e-6) * epoch / paper.warmup) / self.rate
            return float(0.1 ** sum(epoch >= drop for drop in paper.drops))
        return min(0.05 + progress / 0.03, 1, 0.02 + (1 - progress) / 0.7) / math.sqrt(1 + step / 1000)

    def size(self, full: Size, progress: float) -> Size:
        """The default recipes start on smaller images, which are quicker, and grow them in steps of 32 pixels."""
        if self.published or min(full) < 128 or progress >= 0.75:
            return full
        scale = 0.65 + 0.35 * progress / 0.75
        width, height = (min(side, 32 * round(side * scale / 32)) for side in full)
        return width, height


_RFB = Published(epochs=250, batch=32, decay=5e-4, drops=(150, 200), warmup=5)
PAPERS: dict[Paper, Recipe] = {
    "imagenet": Recipe(augment_papers.imagenet, 0.1, Published(100, 256, 1e-4, (30, 60, 90))),
    "light": Recipe(partial(augment_papers.imagenet, least=0.3), 0.1, Published(100, 256, 4e-5, (30, 60, 90))),
    "cifar": Recipe(augment_papers.cifar, 0.1, Published(300, 128, 5e-4, (150, 225)), smoothing=0),
    "vgg": Recipe(partial(augment_papers.rfbnet, expand=0.6), 4e-3, _RFB),
    "mobile": Recipe(partial(augment_papers.rfbnet, expand=0.2), 4e-3, _RFB),
    "face": Recipe(augment_papers.face, 0.01, Published(200, 24, 5e-4, (95, 150)), overlap=0.35),
}


def recipe_for(card: Card, name: RecipeName) -> Recipe:
    paper = lookup(card.architecture).paper
    if name == "default":
        changes = augment.for_detection if card.task == "detect" else augment.for_classification
        return Recipe(changes, 0.03, overlap=PAPERS[paper].overlap if paper else 0.5)
    if paper is None:
        raise UsageError(f"{card.architecture} is in neither paper, so it has no paper recipe. Choose another --model.")
    return PAPERS[paper]
