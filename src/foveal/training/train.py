"""`foveal train`: from a folder of labelled images to a model file."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import torch
from msgspec.structs import replace
from torch import Tensor

from foveal import parallel
from foveal.card import SizeLike, parse_size
from foveal.data.check import announce, check
from foveal.data.listing import RUN_MARK
from foveal.data.sample import Problem
from foveal.errors import FovealError, UsageError, require_range, unknown
from foveal.files import StrPath
from foveal.models.locate import MODEL_FILE, locate, looks_like_a_name
from foveal.models.registry import ARCHITECTURES, build
from foveal.progress import say
from foveal.training import checkpoint, choose, report
from foveal.training.checkpoint import Plan, Run
from foveal.training.learner import Learner
from foveal.training.loop import Loop
from foveal.training.recipes import RecipeName, recipe_for
from foveal.training.speed import keep_freed_memory


@dataclass(frozen=True)
class Trained:
    """A finished run: its model file, that model's validation scores, and a row per epoch. It opens as a path."""

    model: Path
    best: dict[str, Any]
    history: list[dict[str, Any]] = field(repr=False)
    problems: list[Problem] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.model)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal train --json` prints it."""
        last = self.history[-1]
        facts = {"model": str(self.model), "best": self.best, "epochs": last["epoch"], "seconds": last["seconds"]}
        return facts | {"problems": [problem._asdict() for problem in self.problems]}


def train(
    data: StrPath,
    *,
    out: StrPath,
    model: StrPath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    recipe: RecipeName = "default",
    resume: bool = False,
    overwrite: bool = False,
    images: StrPath | None = None,
    size: SizeLike | None = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    backbone: str | None = None,
    options: dict[str, Any] | None = None,
    pretrained: bool = True,
    started: float | None = None,
) -> Trained:
    """Find the task and the format, train, and leave the best model in `out/model.safetensors`.

    Whatever is not given is chosen from the data and the machine, and printed.

    Args:
        model: A registry name, or a model file to fine-tune.
        epochs, minutes: The run's length. The whole schedule is fitted into whichever is shorter.
        recipe: `paper` trains as the model's paper does.
        resume: Go on with the run in `out`, by the plan that it began with.
        overwrite: Replace the run in `out`.
        images: The images' folder, if they lie apart from the labels.
        batch: Images per step, over all processes.
        lr: The peak learning rate.
        backbone: For `foveal-s` and `foveal-n`, one of timm's networks or an SKNet.
        options: The network builder's, such as `{"block": "aspp-s"}`.
        pretrained: False starts from random weights.
        started: The `time.monotonic()` from which `minutes` count, if not from this call.
    """
    started, folder = started or time.monotonic(), Path(out)
    for name, value, least in [
        ("epochs", epochs, 1),
        ("minutes", minutes, 0.01),
        ("batch", batch, parallel.world_size()),
        ("lr", lr, 1e-9),
        ("seed", seed, 0),
    ]:
        require_range(name, value, least, 1e9)
    if recipe not in get_args(RecipeName):
        raise unknown("recipe", recipe, get_args(RecipeName))
    size = None if size is None else parse_size(size)
    stored = parallel.from_first(lambda: _claim(folder, model, resume=resume, overwrite=overwrite))
    if stored:
        _require_same_plan(folder, stored[0].plan, epochs=epochs, minutes=minutes, batch=batch, lr=lr, size=size)
        if stored[0].finished:
            say(
                f"{folder}: this run is finished. To train further, start a new one with --model {folder / MODEL_FILE}."
            )
            return Trained(folder / MODEL_FILE, stored[0].best or {}, stored[0].history, [])

    if model and not stored and not (looks_like_a_name(model) and model in ARCHITECTURES):
        locate(model)  # a mistyped name should not wait for every image to be checked
    dataset = check(data, images=images).dataset
    announce(dataset.problems)
    training, validation = choose.splits(dataset, stored[0].plan.seed if stored else seed)
    fingerprint = choose.fingerprint(dataset, [*training, *validation])
    keep_freed_memory()
    torch.manual_seed(seed)
    if parallel.world_size() > 1:
        torch.set_num_threads(parallel.cores())  # torchrun would leave each process one
    if stored:
        run, network = stored[0], build(stored[0].plan.card)
        if run.plan.data != fingerprint:
            raise FovealError(f"{data}: not the data that {folder} began with. Start a new run from it, with --model.")
    else:
        options = (options or {}) | ({"backbone": backbone} if backbone else {})
        chosen = model or choose.DEFAULT_MODELS[dataset.task, recipe]
        network, card, trained = choose.start(chosen, dataset, options, pretrained=pretrained)
        method = recipe_for(card, recipe)
        finetune = trained and not method.published
        card = card.resized(size or (None if method.published else choose.input_size(card, training)))
        batch = batch or choose.batch_size(card, method, len(training))
        lr = lr or method.rate * (batch / method.published.batch if method.published else 1)
        if epochs is None and minutes is None:
            epochs = choose.epochs(card, method, len(training), finetune=finetune)
        notes = {
            "data": dataset.path.absolute().name,
            "images": len(training),
            "recipe": recipe,
            "batch": batch,
            "lr": lr,
            "seed": seed,
        }
        card = replace(card, origin=f"Trained from {card.origin}", training=notes)
        run = Run(
            plan=Plan(
                card=card,
                recipe=recipe,
                epochs=epochs,
                minutes=minutes,
                batch=batch,
                rate=lr,
                seed=seed,
                finetune=finetune,
                data=fingerprint,
            )
        )

    plan = run.plan
    learner = Learner(network, plan.card, recipe_for(plan.card, plan.recipe), rate=plan.rate, finetune=plan.finetune)
    if stored:
        learner.restore(stored[1])
    else:
        parallel.from_first(lambda: _clear(folder))
    counts = f"{len(training)} images to train on and {len(validation)} to validate"
    say(f"{dataset.format}: {len(dataset.classes)} classes, {counts}.")
    say(_describe(run, learner.device))
    Loop(run, learner, dataset, training, validation, folder, started)()
    return Trained(folder / MODEL_FILE, run.best or {}, run.history, dataset.problems)


def _claim(
    folder: Path, model: StrPath | None, *, resume: bool, overwrite: bool
) -> tuple[Run, dict[str, Tensor]] | None:
    """The run to resume, if any. Fails rather than lose a file that the user has not given up."""
    if resume and overwrite:
        raise UsageError("Give --resume or --overwrite, not both.")
    if folder.exists() and not folder.is_dir():
        raise FovealError(f"{folder}: is a file. Give a folder as --out.")
    if resume and (folder / RUN_MARK).is_file():
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()
        return checkpoint.load(folder / RUN_MARK)
    if (
        model
        and Path(model).resolve() in (folder.resolve(), (folder / MODEL_FILE).resolve())
        and (folder / MODEL_FILE).exists()
    ):
        raise FovealError(f"{model}: this is an input, and would be overwritten. Choose another --out.")
    if not overwrite and any((folder / name).exists() for name in (RUN_MARK, MODEL_FILE, *report.FILES)):
        cure = "Choose another --out" + (", go on with --resume" if (folder / RUN_MARK).exists() else "")
        raise FovealError(f"{folder}: already holds a run. {cure}, or replace it with --overwrite.")
    return None


def _clear(folder: Path) -> None:
    for name in (MODEL_FILE, *report.FILES):
        (folder / name).unlink(missing_ok=True)


def _require_same_plan(folder: Path, plan: Plan, **asked: object) -> None:
    planned = {
        "epochs": plan.epochs,
        "minutes": plan.minutes,
        "batch": plan.batch,
        "lr": plan.rate,
        "size": plan.card.preprocessing.size,
    }
    for name, value in asked.items():
        if value is not None and value != planned[name]:
            cure = f"Leave it out to resume, or start a new run with --model {folder / MODEL_FILE}."
            raise UsageError(f"{folder}: this run began with another --{name} ({planned[name]}). {cure}")


def _describe(run: Run, device: torch.device) -> str:
    plan, (width, height) = run.plan, run.plan.card.preprocessing.size
    limits = {"epoch": plan.epochs, "minute": plan.minutes}
    length = " or ".join(f"{value:g} {unit}{'s' * (value != 1)}" for unit, value in limits.items() if value)
    start = (
        f"resuming at step {run.step}"
        if run.step
        else f"from {plan.card.origin.removeprefix('Trained from ').partition(' (')[0]}"
    )
    method = f"the {plan.recipe} recipe, batch {plan.batch}, rate {plan.rate:g}"
    return f"Training {plan.card.architecture} at {width}x{height} for {length} on {device.type}, {start}: {method}."
