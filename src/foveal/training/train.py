"""`foveal train`: from a folder of labelled images to a model file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from foveal import caller, distributed, machine
from foveal.caller import option
from foveal.card import SizeLike, parse_size
from foveal.data.merge import merge
from foveal.data.read import read
from foveal.data.sample import Dataset, Problem
from foveal.data.verify import log_problems, verify
from foveal.errors import FovealError, UsageError, memory_errors
from foveal.files import CHECKPOINT_FILE, MODEL_FILE, StrPath
from foveal.models import custom
from foveal.models.registry import BuildOptions
from foveal.progress import log
from foveal.training.assembly import fit
from foveal.training.checkpoint import Checkpoint, load_checkpoint
from foveal.training.config import HistoryRow, RunState
from foveal.training.options import TrainOptions, require_same_config
from foveal.training.recipes import RecipeName
from foveal.training.run_folder import RunFolder, claim_run_folder
from foveal.training.splits import Unlabelled, choose_splits, settle_unlabelled
from foveal.weights.model_file import read_model_file
from foveal.weights.modules import remember_card
from foveal.weights.networks import stored_tensors
from foveal.weights.resolve import ModelLike, resolve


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
    data: StrPath | Sequence[StrPath],
    *more_data: StrPath,
    out: StrPath,
    val: StrPath | None = None,
    model: ModelLike | None = None,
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
    mirror: bool | None = None,
    colour: bool | None = None,
    backbone: str | nn.Module | None = None,
    options: BuildOptions | None = None,
    pretrained: bool = True,
    device: str = "auto",
    threads: int | None = None,
) -> TrainResult:
    """Train a classifier or a detector. Whatever is not given is chosen from the data and the machine, and printed.

    Args:
        data, *more_data: Data sets, as for `read_dataset`. Their classes are matched by name, and a class that one
            does not label is not background there.
        images: As for `read_dataset`.
        val: A data set to validate on, in place of the data's own `val` split.
        unlabelled: Whether YOLO images without a label file are `background`, or are to `skip`. By default a few are
            background, and many are refused.
        out: The run's folder. It gets the best model as `model.safetensors`.
        model: A name from `foveal models`, one of timm's classifiers, a model file to fine-tune, or a classifier of
            your own. That module ends with the best weights.
        epochs, minutes: The run's length. The whole schedule is fitted into whichever is shorter.
        recipe: `paper` trains as the model's paper does.
        resume: Go on with the run in `out`, as it began.
        overwrite: Replace the run in `out`, once the new one has a model.
        size: The network's input, N or WxH.
        batch: Images per step, over all processes.
        lr: The peak learning rate.
        seed: Decides everything random. The default is 0.
        mirror, colour: Whether to augment so. By default each is on if the data shows that it changes no class.
        backbone: For foveal's own detectors: one of timm's networks, an SKNet, or a CNN of your own.
        options: The network builder's, such as `{"block": "aspp-s"}`.
        pretrained: False starts from random weights.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU if there is one.
        threads: How many to use. By default, one for each core.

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
        build_options={**(options or {}), "backbone": backbone} if isinstance(backbone, str) else options or {},
        backbone=backbone if isinstance(backbone, nn.Module) else None,
        mirror=mirror,
        colour=colour,
        pretrained=pretrained,
        unlabelled=unlabelled,
    )
    model_file = given.model.path if given.model else None
    device = machine.training_device(device)
    with (
        machine.using_threads(threads),
        claim_run_folder(Path(out), resume=resume, overwrite=overwrite, model_file=model_file) as folder,
    ):
        checkpoint = distributed.on_rank_zero(lambda: _checkpoint_to_resume(folder)) if resume else None
        if checkpoint:
            require_same_config(given, checkpoint.state.config, folder.path)
            if checkpoint.state.finished:
                cure = f"To train further, start a new one with {option('model', str(folder.path))}."
                log(f"{folder.path}: this run is finished. {cure}")
                return _result(given, folder, checkpoint.state, [])

        unlabelled = checkpoint.state.config.unlabelled if checkpoint else unlabelled
        paths = [*([data] if isinstance(data, str | os.PathLike) else data), *more_data]
        report = verify(_read_data(paths, val, images, unlabelled))
        log_problems(report.problems)
        if checkpoint:
            config = checkpoint.state.config
            splits = choose_splits(report, config.seed, resumed=config.card)
            has_same_classes = tuple(report.dataset.classes) == config.card.classes
            if not has_same_classes or config.data_digest not in (None, splits.digest()):
                cure = f"Start a new run from it, with {option('model')}."
                raise FovealError(f"{report.dataset.path}: not the data that {folder.path} began with. {cure}")
        else:
            splits = choose_splits(report, seed or 0)
        with machine.torch_threads(), memory_errors(f"Try a smaller {option('batch')} or {option('size')}"):
            state = fit(given, splits, folder, checkpoint, device, started)
        return _result(given, folder, state, report.problems)


def _read_data(
    paths: Sequence[StrPath], val: StrPath | None, images: StrPath | None, unlabelled: Unlabelled | None
) -> Dataset:
    def read_one(path: StrPath) -> Dataset:
        return settle_unlabelled(read(path, images, trust_sizes=False), unlabelled)

    if not paths:
        raise UsageError("Give a data set to train on.")
    return merge(list(map(read_one, paths)), None if val is None else read_one(val))


def _checkpoint_to_resume(folder: RunFolder) -> Checkpoint | None:
    if not folder.file(CHECKPOINT_FILE).is_file():
        return None
    checkpoint = load_checkpoint(folder.file(CHECKPOINT_FILE))
    if not folder.file(MODEL_FILE).exists() and not (folder.path / MODEL_FILE).exists():
        checkpoint.state.best, checkpoint.state.finished = None, False  # the next validation writes the model again
    return checkpoint


def _update_module(module: nn.Module, model_path: Path) -> None:
    """Give the user's module the weights of the best model, as any training loop would leave it."""
    file = distributed.on_rank_zero(lambda: read_model_file(model_path))
    size, classes, was_training = file.card.preprocessing.size, len(file.card.classes), module.training
    device = next(module.parameters()).device
    if custom.count_outputs(module.cpu(), size) != classes:
        custom.resize_class_head(module, size, classes)
    module.load_state_dict(stored_tensors(file))
    remember_card(module.to(device).train(was_training), file.card)


def _result(given: TrainOptions, folder: RunFolder, state: RunState, problems: list[Problem]) -> TrainResult:
    if given.model and given.model.module is not None:
        _update_module(given.model.module, folder.path / MODEL_FILE)
    return TrainResult(folder.path / MODEL_FILE, state.best or {}, state.history, problems)
