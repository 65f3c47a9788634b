"""What a MODEL argument means: a name, a tag, a model file, a run's folder or an export. Every verb asks here."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeIs

from foveal.caller import verb
from foveal.card import SizeLike
from foveal.errors import FovealError, UsageError, unknown_name
from foveal.files import CHECKPOINT_FILE, MODEL_FILE, StrPath
from foveal.weights.model_file import ModelFile, read_model_file
from foveal.weights.tags import TAGS, Tag, find_tag

if TYPE_CHECKING:
    from torch import nn

type ModelLike = StrPath | nn.Module
_EXPORT_SUFFIXES = (".onnx", ".xml")


@dataclass(frozen=True)
class ModelRef:
    """A resolved MODEL argument. Nothing has been read or downloaded yet.

    Attributes:
        name: What messages call it.
        architecture: Its row in the registry, if it was given by name.
        path: Its weights or its export. A name without trained weights has none.
        module: The user's own network, if that was given.
    """

    name: str
    architecture: str | None = None
    tag: Tag | None = None
    path: Path | None = None
    module: nn.Module | None = None

    @property
    def has_weights(self) -> bool:
        return self.path is not None

    @property
    def is_on_disk(self) -> bool:
        return self.path is not None and self.path.is_file()

    @property
    def export_path(self) -> Path | None:
        """Its file, if that is an ONNX or OpenVINO graph."""
        return self.path if self.path and self.path.suffix.lower() in _EXPORT_SUFFIXES else None

    def read(self, size: SizeLike | None = None, classes: Sequence[str] | None = None) -> ModelFile:
        """Its trained weights, which are downloaded if need be. A module's card is made from `size` and `classes`."""
        if self.module is not None:
            from foveal.weights.modules import file_of_module

            return file_of_module(self.module, size, classes)
        if self.path is None:
            raise no_weights(self.name)
        if self.export_path:
            raise UsageError(f"{self.path}: this is an export. Give the model file that it was made from.")
        if self.tag and self.tag.timm and not self.is_on_disk:
            from foveal.weights.pretrained import download_classifier

            download_classifier(self.tag)
        file = read_model_file(self.path)
        if self.tag:  # these weights have never seen a deep image, so no mapping is theirs
            file = replace(file, card=file.card.with_preprocessing(levels="image"))
        return file.with_classes(self.tag.classes) if self.tag and self.tag.classes else file


def resolve(model: ModelLike) -> ModelRef:
    """Find what `model` refers to. A file or a run of that name wins over a name in the registry."""
    if is_module(model):
        return ModelRef(type(model).__name__, module=model)
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"A model is a name, a path or an `nn.Module`, not a {type(model).__name__}.")
    path = Path(model)
    for file in (path, path / MODEL_FILE):
        if os.path.isfile(file):
            return ModelRef(file.name, path=file)
    if isinstance(model, str) and model == path.name and (named := _by_name(model)):
        return named
    raise _not_found(path)


def is_module(model: object) -> TypeIs[nn.Module]:
    """Whoever has made a module has imported PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def no_weights(name: str) -> FovealError:
    return FovealError(f"{name} comes without trained weights. Train it with {verb('train')}, or use {verb('import')}.")


def _by_name(name: str) -> ModelRef | None:
    if tag := find_tag(name):
        return ModelRef(name, tag.architecture, tag, tag.path)
    if not importlib.util.find_spec("torch"):
        return None
    from foveal.models.registry import is_architecture  # this imports PyTorch, which tags and files do without

    return ModelRef(name, name) if is_architecture(name) else None


def _architectures() -> list[str]:
    if not importlib.util.find_spec("torch"):
        return []
    from foveal.models.registry import ARCHITECTURES

    return list(ARCHITECTURES)


def _not_found(path: Path) -> FovealError:
    if os.path.isfile(path / CHECKPOINT_FILE):
        return FovealError(f"{path}: this run has no model yet. Wait for its first validation, or resume it.")
    if os.path.isdir(path):
        return FovealError(f"{path}: this folder holds no {MODEL_FILE}. Give a run's folder or a model file.")
    is_tagged = find_tag(path.stem) and path.suffix not in (".safetensors", *_EXPORT_SUFFIXES)
    if len(path.parts) > 1 or (path.suffix[1:].isalpha() and not is_tagged):
        return FovealError(f"{path}: no such model file. Check the path, or list the names with `foveal models`.")
    runs = [file.parent.name for file in Path().glob(f"*/{MODEL_FILE}")]
    tags = [name for tag in TAGS for name in (tag.architecture, tag.full_name)]
    return unknown_name("model", path.name, dict.fromkeys([*_architectures(), *tags, *runs]))
