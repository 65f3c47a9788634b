"""A user's `nn.Module` in place of a model file."""

import copy
import weakref
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from foveal.caller import option, verb
from foveal.card import CUSTOM, FORMAT_VERSION, Card, Preprocessing, SizeLike
from foveal.errors import UsageError
from foveal.models.custom import allow_channels_last, count_outputs
from foveal.models.detector import Detector
from foveal.models.registry import timm_preprocessing
from foveal.progress import log
from foveal.weights import class_names
from foveal.weights.model_file import ModelFile

_trained: weakref.WeakKeyDictionary[nn.Module, Card] = weakref.WeakKeyDictionary()
"""The cards of the modules that `train` has trained in this process."""


def remember_card(module: nn.Module, card: Card) -> None:
    _trained[module] = card


def card_of_module(module: nn.Module, size: SizeLike | None, classes: Sequence[str] | None = None) -> Card:
    """The card that its training gave it. Otherwise it gets timm's preprocessing if it has that, or the default.

    Args:
        classes: Names for its outputs, which are used if they are as many.
    """
    if isinstance(module, Detector):
        raise UsageError(f"A detector is given by its name or its file. To build on your own CNN, see {verb('train')}.")
    if module in _trained:
        return _trained[module].resized(size)
    config = getattr(module, "pretrained_cfg", None)
    preprocessing = timm_preprocessing(config) if config else Preprocessing(size=(224, 224))
    name = type(module).__name__
    card = Card(architecture=CUSTOM, task="classify", classes=("",), preprocessing=preprocessing).resized(size)
    count, original_ids = count_outputs(own_copy(module), card.preprocessing.size), None
    if count == 1000 and len(classes or ()) != count:
        classes, original_ids = class_names.imagenet()
    elif classes is None or len(classes) != count:
        classes = class_names.numbered(count)
    return Card(
        architecture=CUSTOM,
        task="classify",
        classes=tuple(classes),
        original_ids=original_ids,
        preprocessing=card.preprocessing,
        origin=f"a {name} of the user's",
    )


def file_of_module(module: nn.Module, size: SizeLike | None, classes: Sequence[str] | None = None) -> ModelFile:
    """A model file that exists only in memory, with a copy of the module as it is now."""
    card, network = card_of_module(module, size, classes), own_copy(module)
    if module not in _trained:
        width, height = card.preprocessing.size
        log(f"The network is given RGB at {width}x{height}, normalised as for ImageNet. See {option('size')}.")
    allow_channels_last(network, card.preprocessing.size)
    return ModelFile(Path(type(module).__name__), b"", card, FORMAT_VERSION, network=network)


def own_copy(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).cpu().float().eval()
