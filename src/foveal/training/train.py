"""`foveal train`: from a folder of labelled images to a model file."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from foveal import caller, distributed, machine
from foveal.caller import option
from foveal.card import SizeLike, parse_size
from foveal.data.read import read
from foveal.data.sample import Problem
from foveal.data.verify import log_problems, verify
from foveal.errors import FovealError, memory_errors
from foveal.files import CHECKPOINT_FILE, MODEL_FILE, StrPath
from foveal.models.registry import BuildOptions, build
from foveal.progress import log
from foveal.seeding import seeded
from foveal.training import feature_cache
from foveal.training.allocator import keeping_freed_memory
from foveal.training.checkpoint import Checkpoint, load_checkpoint
from foveal.training.checkpointer import Checkpointer
from foveal.training.config import HistoryRow, RunState
from foveal.training.data_loader import DataLoader
from foveal.training.defaults import DEFAULT_MODELS
from foveal.training.initial_model import initial_model
from foveal.training.loop import TrainingLoop
from foveal.training.options import TrainOptions, describe_start, new_config, require_same_config
from foveal.training.recipes import RecipeName
from foveal.training.run_folder import RunFolder, claim_run_folder
from foveal.training.splits import Splits, Unlabelled, choose_splits, settle_unlabelled
from foveal.training.trainer import Trainer
from foveal.training.validator import Validator
from foveal.weights.resolve import resolve


@dataclass(frozen=True)
class TrainResult:
    """A finished run. It stands for its model's path wherever a model is asked for.

    Attributes:
        model: The best model's file.
        best: That model's epoch and validation scores.
        history: A row for each epoch.
        problems: What was corrected in the data, or left out.

    Example:
        >>> result = foveal.train("my-photos", out="run", resume=True)
        >>> result.model.name, result.best["ap50"] > 0.5
        ('model.safetensors', True)
    """

    model: Path
    best: HistoryRow
    history: list[HistoryRow] = field(repr=False)
    problems: list[Problem] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.model)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal train --json` prints it."""
        return {
            "model": str(self.model),
            "best": self.best,
            "epochs": self.history[-1]["epoch"],
            "seconds": self.history[-1]["seconds"],
            "problems": [problem._asdict() for problem in self.problems],
        }


def train(
    data: StrPath,
    *,
    out: StrPath,
    model: StrPath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    recipe: RecipeName | None = None,
    resume: bool = False,
    overwrite: bool = False,
    images: StrPath | None = None,
    unlabelled: Unlabelled | None = None,
    size: SizeLike | None = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    backbone: str | None = None,
    options: BuildOptions | None = None,
    pretrained: bool = True,
) -> TrainResult:
    """Train a classifier or a detector. Whatever is not given is chosen from the data and the machine, and printed.

    Args:
        data, images: As for `read_dataset`.
        unlabelled: Whether YOLO images without a label file are `background`, or are to `skip`. By default a few are
            background, and many are refused.
        out: The run's folder. It gets the best model as `model.safetensors`.
        model: A name from `foveal models`, or a model file to fine-tune.
        epochs, minutes: The run's length. The whole schedule is fitted into whichever is shorter.
        recipe: `paper` trains as the model's paper does.
        resume: Go on with the run in `out`, as it began.
        overwrite: Replace the run in `out`, once the new one has a model.
        size: The network's input, N or WxH.
        batch: Images per step, over all processes.
        lr: The peak learning rate.
        seed: Decides everything random. The default is 0.
        backbone: For foveal's own detectors, one of timm's networks or an SKNet.
        options: The network builder's, such as `{"block": "aspp-s"}`.
        pretrained: False starts from random weights.

    Returns:
        The best model's path and scores, and the run's history.

    Raises:
        FovealError: The data cannot be read, the folder is taken, or the run diverges or runs out of memory.
        UsageError: An option is out of range, or differs from that of the run to resume.

    Example:
        >>> result = foveal.train("my-photos", out="new-run", model="run", epochs=1)
        >>> foveal.load(result, backend="torch").classes
        ('disc', 'square')
    """
    started = caller.start_time()
    given = TrainOptions(
        model=None if model is None else resolve(model),
        epochs=epochs,
        minutes=minutes,
        recipe=recipe,
        size=None if size is None else parse_size(size),
        batch=batch,
        lr=lr,
        seed=seed,
        build_options={**(options or {}), "backbone": backbone} if backbone else options or {},
        pretrained=pretrained,
        unlabelled=unlabelled,
    )
    model_file = given.model.path if given.model else None
    with claim_run_folder(Path(out), resume=resume, overwrite=overwrite, model_file=model_file) as folder:
        checkpoint = distributed.on_rank_zero(lambda: _checkpoint_to_resume(folder)) if resume else None
        if checkpoint:
            require_same_config(given, checkpoint.state.config, folder.path)
            if checkpoint.state.finished:
                cure = f"To train further, start a new one with {option('model', str(folder.path))}."
                log(f"{folder.path}: this run is finished. {cure}")
                return _result(folder, checkpoint.state, [])

        unlabelled = checkpoint.state.config.unlabelled if checkpoint else unlabelled
        report = verify(settle_unlabelled(read(data, images, trust_sizes=False), unlabelled))
        log_problems(report.problems)
        if checkpoint:
            config = checkpoint.state.config
            splits = choose_splits(report, config.seed, resumed=config.card)
            has_same_classes = tuple(report.dataset.classes) == config.card.classes
            if not has_same_classes or config.data_digest not in (None, splits.digest()):
                cure = f"Start a new run from it, with {option('model')}."
                raise FovealError(f"{data}: not the data that {folder.path} began with. {cure}")
        else:
            splits = choose_splits(report, seed or 0)
        with machine.torch_threads(), memory_errors(f"Try a smaller {option('batch')} or {option('size')}"):
            state = _fit(given, splits, folder, checkpoint, started)
        return _result(folder, state, report.problems)


def _checkpoint_to_resume(folder: RunFolder) -> Checkpoint | None:
    if not folder.file(CHECKPOINT_FILE).is_file():
        return None
    checkpoint = load_checkpoint(folder.file(CHECKPOINT_FILE))
    if not folder.file(MODEL_FILE).exists() and not (folder.path / MODEL_FILE).exists():
        checkpoint.state.best, checkpoint.state.finished = None, False  # the next validation writes the model again
    return checkpoint


def _fit(
    given: TrainOptions, splits: Splits, folder: RunFolder, checkpoint: Checkpoint | None, started: float
) -> RunState:
    """Build the parts of a run, and run its loop."""
    device, dataset = machine.training_device(), splits.dataset
    with seeded(given.seed or 0):
        if checkpoint:
            state, network, validate_first = checkpoint.state, build(checkpoint.state.config.card), False
        else:
            ref = given.model or resolve(DEFAULT_MODELS[dataset.task, given.recipe or "default"])
            initial = initial_model(ref, dataset, given.build_options, pretrained=given.pretrained)
            state = RunState(config=new_config(given, ref, initial, splits, device))
            network, validate_first = initial.network, initial.knows_classes
    config = state.config

    with keeping_freed_memory(), ExitStack() as stack:
        repeats = _cache_frozen_features(network, state, splits, folder, stack) if device == "cpu" else 1
        trainer = Trainer(network, config, torch.device(device))
        if checkpoint:
            trainer.load_state_dict(checkpoint.tensors)
        loader = DataLoader(
            splits.train,
            trainer.recipe.transform,
            input_size=partial(trainer.recipe.input_size, config.card.preprocessing.size),
            batch_size=config.batch_size,
            seed=config.seed,
            has_boxes=dataset.task == "detect",
            levels=config.card.preprocessing.levels,
            repeats=repeats,
        )
        validator = Validator(config.card, dataset, splits.val, device)
        _log_plan(state, splits, device)
        loop = TrainingLoop(state, loader, trainer, validator, Checkpointer(folder, state, trainer), started)
        loop.run(validate_first=validate_first)
    return state


def _cache_frozen_features(
    network: nn.Module, state: RunState, splits: Splits, folder: RunFolder, stack: ExitStack
) -> int:
    """Cache a frozen encoder's features, if there is one. Returns for how many epochs an augmentation should last."""
    encoder = feature_cache.frozen_encoder(network)
    if encoder is None:
        return 1
    folder.path.mkdir(parents=True, exist_ok=True)  # on the other machines of a torchrun job
    # Room for two augmentations of each image, since those that are no longer used leave only by age.
    images, size = 2 * len(splits.train) + len(splits.val), state.config.card.preprocessing.size
    stack.enter_context(feature_cache.cached_features(encoder, images=images, size=size, folder=folder.path))
    return feature_cache.REPEATS


def _log_plan(state: RunState, splits: Splits, device: str) -> None:
    config, dataset = state.config, splits.dataset
    counts = f"{len(splits.train)} images to train on and {len(splits.val)} to validate"
    log(f"{dataset.format}: {len(dataset.classes)} classes, {counts}.")
    width, height = config.card.preprocessing.size
    limits = {"epoch": config.epochs, "minute": config.minutes}
    length = " or ".join(f"{value:g} {unit}{'s' * (value != 1)}" for unit, value in limits.items() if value)
    start = f"resuming at step {state.step}" if state.step else describe_start(config)
    log(
        f"Training {config.card.architecture} at {width}x{height} for {length} on {device.partition(':')[0]}, {start}: "
        f"the {config.recipe} recipe, batch {config.batch_size}, learning rate {config.lr:g}."
    )


def _result(folder: RunFolder, state: RunState, problems: list[Problem]) -> TrainResult:
    return TrainResult(folder.path / MODEL_FILE, state.best or {}, state.history, problems)
