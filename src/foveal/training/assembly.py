"""Building the parts of a run, new or resumed, and running its loop."""

from contextlib import ExitStack

import msgspec
import torch
from torch import nn

from foveal import distributed
from foveal.cache import cached
from foveal.card import Card
from foveal.compile.to_onnx import to_portable_graph
from foveal.data.sample import Dataset
from foveal.errors import UsageError
from foveal.models.registry import build
from foveal.progress import log
from foveal.seeding import seeded
from foveal.training import feature_cache
from foveal.training.allocator import keeping_freed_memory
from foveal.training.checkpoint import Checkpoint
from foveal.training.checkpointer import Checkpointer
from foveal.training.config import RunState, TrainConfig
from foveal.training.data_loader import DataLoader
from foveal.training.defaults import DEFAULT_MODELS
from foveal.training.head_fit import fit_class_heads
from foveal.training.initial_model import InitialModel, from_module, initial_model, with_backbone
from foveal.training.loop import TrainingLoop
from foveal.training.options import TrainOptions, describe_start, new_config
from foveal.training.recipes import recipe_for
from foveal.training.run_folder import RunFolder
from foveal.training.splits import Splits
from foveal.training.trainer import Trainer
from foveal.training.validator import Validator
from foveal.weights.modules import own_copy
from foveal.weights.portable import PortableGraph, shipped_graph
from foveal.weights.resolve import ModelRef, resolve


def fit(
    given: TrainOptions, splits: Splits, folder: RunFolder, checkpoint: Checkpoint | None, device: str, started: float
) -> RunState:
    """Build the parts of a run, and run its loop."""
    dataset = splits.dataset
    with seeded(given.seed or 0):
        if checkpoint:
            state, network, knows_classes = checkpoint.state, _resumed_network(given, checkpoint, dataset), False
        else:
            ref, initial = _initial_model(given, dataset)
            state = RunState(config=new_config(given, ref, initial, splits, device))
            network, knows_classes = initial.network, initial.knows_classes
    config = state.config
    _log_plan(state, splits, device)
    graph = _portable_graph(network, config.card) if distributed.rank() == 0 else None

    with keeping_freed_memory(), ExitStack() as stack:
        repeats = _cache_frozen_features(network, state, splits, folder, stack) if device == "cpu" else 1
        loader = _data_loader(config, splits, repeats)
        if not checkpoint and config.is_trained and not knows_classes:
            fit_class_heads(network.to(device), config.card, loader)
        trainer = Trainer(network, config, torch.device(device))
        if checkpoint:
            trainer.load_state_dict(checkpoint.tensors)
        validator = Validator(config.card, dataset, [each.with_unlabelled_as_crowds() for each in splits.val], device)
        loop = TrainingLoop(state, loader, trainer, validator, Checkpointer(folder, state, trainer, graph), started)
        loop.run(validate_first=knows_classes)
    return state


def _initial_model(given: TrainOptions, dataset: Dataset) -> tuple[ModelRef, InitialModel]:
    ref = given.model or resolve(DEFAULT_MODELS[dataset.task, given.recipe or "default"])
    if ref.module is not None:
        if given.build_options or given.backbone is not None or not given.pretrained:
            raise UsageError("A module brings its own architecture and weights, so it takes no options for them.")
        return ref, from_module(ref.module, dataset, given.size)
    if given.backbone is not None:
        return ref, with_backbone(ref, given.backbone, dataset, given.build_options)
    return ref, initial_model(ref, dataset, given.build_options, pretrained=given.pretrained)


def _resumed_network(given: TrainOptions, checkpoint: Checkpoint, dataset: Dataset) -> nn.Module:
    card = checkpoint.state.config.card
    if not card.is_custom:
        return build(card)
    if card.task == "classify" and given.model and given.model.module is not None:
        return from_module(given.model.module, dataset, card.preprocessing.size).network
    if card.task == "detect" and given.backbone is not None:
        return build(card, own_copy(given.backbone))
    raise UsageError("This run trains a module of your own. To resume it, give that module again, in Python.")


def _portable_graph(network: nn.Module, card: Card) -> PortableGraph | None:
    """What lets the model file run without PyTorch. It is made first, so that a network that has none fails at once."""
    if shipped_graph(card):
        return None
    if card.is_custom:
        return to_portable_graph(network, card)
    preprocessing = card.preprocessing
    key = card.architecture, card.options, preprocessing.size, preprocessing.mean, preprocessing.std, len(card.classes)
    content = cached(key, lambda: to_portable_graph(network, card).encode().encode())
    return msgspec.json.decode(content, type=PortableGraph)


def _data_loader(config: TrainConfig, splits: Splits, repeats: int) -> DataLoader:
    has_boxes = config.card.task == "detect"
    return DataLoader(
        splits.train,
        recipe_for(config.card, config.recipe).transform,
        input_size=config.input_size,
        batch_size=config.batch_size,
        seed=config.seed,
        has_boxes=has_boxes,
        levels=config.card.preprocessing.levels,
        crop=config.crop,
        mirror=config.mirror,
        colour=config.colour,
        balance=has_boxes and config.recipe != "paper",
        repeats=repeats,
    )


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
        f"the {config.recipe} recipe, batch {config.batch_size}, learning rate {config.lr:g}, "
        f"mirroring {'on' if config.mirror else 'off'}, colour jitter {'on' if config.colour else 'off'}."
    )
