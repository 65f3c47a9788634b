"""What the user asked `train` for, and how that becomes a run's config."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import replace
from torch import nn

from foveal import distributed
from foveal.caller import option
from foveal.card import Card, Size
from foveal.data.splits import SET_ASIDE_KEY, describe_set_aside
from foveal.errors import UsageError, require_range, unknown_name
from foveal.evaluation.scores import detection_limit
from foveal.models.registry import BuildOptions
from foveal.progress import log
from foveal.training import defaults
from foveal.training.config import TrainConfig
from foveal.training.initial_model import InitialModel, identify
from foveal.training.invariance import probe_augmentations
from foveal.training.recipes import RecipeName, recipe_for
from foveal.training.splits import Splits, Unlabelled
from foveal.weights.resolve import ModelRef


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options of `train` that decide a run. None leaves the choice to foveal, or to the run that is resumed."""

    model: ModelRef | None
    epochs: int | None
    minutes: float | None
    recipe: RecipeName | None
    size: Size | None
    batch: int | None
    lr: float | None
    seed: int | None
    build_options: BuildOptions
    pretrained: bool
    unlabelled: Unlabelled | None
    mirror: bool | None
    colour: bool | None
    backbone: nn.Module | None

    def __post_init__(self) -> None:
        lowest = {"epochs": 1, "minutes": 0.01, "batch": distributed.world_size(), "lr": 1e-9, "seed": 0}
        for name, low in lowest.items():
            require_range(name, getattr(self, name), low, 1e9)
        if self.recipe not in (None, *get_args(RecipeName)):
            raise unknown_name("recipe", str(self.recipe), get_args(RecipeName))
        if self.unlabelled not in (None, *get_args(Unlabelled)):
            raise unknown_name("use of unlabelled images", str(self.unlabelled), get_args(Unlabelled))


def new_config(options: TrainOptions, ref: ModelRef, initial: InitialModel, splits: Splits, device: str) -> TrainConfig:
    """Fill in whatever the options leave open, from the data and the machine."""
    card, images = initial.card, len(splits.train)
    recipe_name, seed = options.recipe or "default", options.seed or 0
    recipe = recipe_for(card, recipe_name)
    finetune = initial.finetune and not recipe.paper
    if options.size or recipe.paper or not initial.takes_any_size:
        card = card.resized(options.size)
    else:
        card = card.resized(defaults.input_size(card, splits.train, from_file=ref.path is not None and not ref.tag))
    if card.task == "classify" and not recipe.paper:  # it must see the whole photo
        card = card.with_preprocessing(crop=None, resample="area")
    card = card.with_preprocessing(levels=defaults.levels(card, splits.levels))
    crop = None if recipe.paper else defaults.crop_side(card, splits.train)
    batch_size = options.batch or defaults.batch_size(card, recipe, images, device)
    lr = options.lr or (recipe.lr * batch_size / recipe.paper.batch_size if recipe.paper else initial.lr or recipe.lr)
    mirror, colour = distributed.on_rank_zero(lambda: _augmentations(options, splits, card))
    epochs = options.epochs
    if epochs is None and options.minutes is None:
        epochs = defaults.epochs(card, recipe, images, finetune=finetune)

    notes = {"data": splits.dataset.name, "images": images, "recipe": recipe_name}
    notes |= {"batch": batch_size, "lr": lr, "seed": seed, "mirror": mirror, "colour": colour}
    if splits.is_automatic:
        notes[SET_ASIDE_KEY] = "" if splits.val is splits.train else describe_set_aside(splits.val)
    decoding = replace(card.decoding, limit=detection_limit(card.decoding.limit, [*splits.train, *splits.val]))
    return TrainConfig(
        card=replace(card, decoding=decoding, origin=f"Trained from {card.origin}", training=notes),
        recipe=recipe_name,
        epochs=epochs,
        minutes=options.minutes,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        finetune=finetune,
        data_digest=splits.digest(),
        initial_model=identify(ref),
        unlabelled=options.unlabelled or "background",
        is_trained=initial.is_trained and not recipe.paper,
        mirror=mirror,
        colour=colour,
        crop=crop,
        progressive=initial.takes_any_size and crop is None,
    )


def _augmentations(options: TrainOptions, splits: Splits, card: Card) -> tuple[bool, bool]:
    """Whether to mirror, and whether to change colours. The papers' recipes do both unless they are told not to."""
    chosen = {"mirror": options.mirror, "colour": options.colour}
    if None in chosen.values() and options.recipe != "paper":
        verdicts = probe_augmentations(splits.train, card.classes, card.preprocessing.levels)
        for name, label in [("mirror", "Mirroring"), ("colour", "Colour jitter")]:
            if chosen[name] is None and not verdicts[name].is_harmless:
                chosen[name] = False
                log(f"{label} is off, since {verdicts[name].reason}. {option(name, True)} turns it on.")
    return chosen["mirror"] is not False, chosen["colour"] is not False


def require_same_config(options: TrainOptions, config: TrainConfig, folder: Path) -> None:
    """Refuse to resume a run with an option that differs from how it began."""
    card = config.card
    given_and_stored: dict[str, tuple[object, object]] = {
        "epochs": (options.epochs, config.epochs),
        "minutes": (options.minutes, config.minutes),
        "recipe": (options.recipe, config.recipe),
        "size": (options.size, card.preprocessing.size),
        "batch": (options.batch, config.batch_size),
        "lr": (options.lr, config.lr),
        "seed": (options.seed, config.seed),
        "mirror": (options.mirror, config.mirror),
        "colour": (options.colour, config.colour),
        "unlabelled": (options.unlabelled, config.unlabelled),
    }
    for name, value in options.build_options.items():
        given_and_stored[name] = msgspec.json.decode(msgspec.json.encode(value)), card.options.get(name)
    if not options.pretrained:
        given_and_stored["pretrained"] = False, not card.origin.endswith("with random weights")
    if options.model and config.initial_model:
        given_and_stored["model"] = identify(options.model), config.initial_model
    elif options.model:
        architecture = options.model.architecture or options.model.read().card.architecture
        given_and_stored["model"] = architecture, card.architecture

    for name, (given, stored) in given_and_stored.items():
        if given is not None and given != stored:
            what = option("pretrained", False) if name == "pretrained" else option(name)
            began = describe_start(config) if name in ("model", "pretrained") else f"with {stored}"
            raise UsageError(
                f"{folder}: {what} differs from how this run began ({began}). Leave it out to resume, "
                f"or start a new run with {option('model', str(folder))}."
            )


def describe_start(config: TrainConfig) -> str:
    """Such as "from foveal-s"."""
    return "from " + config.card.origin.removeprefix("Trained from ").partition(" (")[0]
