"""How to train, as data: the default recipes and those of the papers."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from foveal.caller import option
from foveal.card import Card
from foveal.errors import UsageError
from foveal.models.registry import Paper, lookup
from foveal.training import paper_transforms, transforms
from foveal.training.lr_schedules import LrSchedule, MultiStep, warmup_linear_decay
from foveal.training.transforms import Transform

RecipeName = Literal["default", "paper"]


@dataclass(frozen=True)
class PaperSettings:
    """A paper's run of SGD. Its learning rate is for this batch size."""

    epochs: int
    batch_size: int
    weight_decay: float


@dataclass(frozen=True)
class Recipe:
    """Without `paper`, training uses Muon, gradient clipping and an EMA.

    Attributes:
        match_iou: The IoU at which an SSD prior matches an object.
    """

    transform: Transform
    lr: float
    lr_schedule: LrSchedule
    paper: PaperSettings | None = None
    match_iou: float = 0.5
    label_smoothing: float = 0.1


def _paper(
    transform: Transform, *, lr: float, schedule: MultiStep, batch_size: int, weight_decay: float, **loss: float
) -> Recipe:
    return Recipe(transform, lr, schedule, PaperSettings(schedule.epochs, batch_size, weight_decay), **loss)


_imagenet = partial(_paper, lr=0.1, schedule=MultiStep(100, (30, 60, 90)), batch_size=256)
_rfbnet = partial(
    _paper, lr=4e-3, schedule=MultiStep(250, (150, 200), 5, 1e-6 / 4e-3), batch_size=32, weight_decay=5e-4
)

PAPER_RECIPES: dict[Paper, Recipe] = {
    "imagenet": _imagenet(paper_transforms.imagenet, weight_decay=1e-4),
    "light": _imagenet(partial(paper_transforms.imagenet, min_area=0.3), weight_decay=4e-5),
    "cifar": _paper(
        paper_transforms.cifar,
        lr=0.1,
        schedule=MultiStep(300, (150, 225)),
        batch_size=128,
        weight_decay=5e-4,
        label_smoothing=0,
    ),
    "vgg": _rfbnet(partial(paper_transforms.rfbnet, expand_probability=0.6)),
    "mobile": _rfbnet(partial(paper_transforms.rfbnet, expand_probability=0.2)),
    "face": _paper(
        paper_transforms.face,
        lr=0.01,
        schedule=MultiStep(200, (95, 150)),
        batch_size=24,
        weight_decay=5e-4,
        match_iou=0.35,
    ),
}


def recipe_for(card: Card, name: RecipeName) -> Recipe:
    paper = lookup(card.architecture).paper
    if name == "default":
        transform = transforms.detection if card.task == "detect" else transforms.classification
        return Recipe(transform, 0.03, warmup_linear_decay, match_iou=PAPER_RECIPES[paper].match_iou if paper else 0.5)
    if paper is None:
        raise UsageError(
            f"{card.architecture} is in neither paper, so it has no paper recipe. Choose another {option('model')}."
        )
    return PAPER_RECIPES[paper]
