"""Finding a model's file and reading its card, without PyTorch."""

import os
from pathlib import Path

from safetensors import SafetensorError, safe_open

from foveal.card import METADATA_KEY, Card, parse_card
from foveal.errors import FovealError, UsageError, first_line
from foveal.files import StrPath, cache_folder

SHIPPED = Path(__file__).parents[1] / "weights"
MODEL_FILE = "model.safetensors"
"""The model in a run's folder."""


def stored_weights(name: str) -> Path:
    """Where a registry name's weights are if they ship with foveal, and otherwise where they are kept once fetched."""
    shipped = SHIPPED / f"{name}.safetensors"
    return shipped if shipped.is_file() else cache_folder() / "weights" / shipped.name


def looks_like_a_name(model: StrPath) -> bool:
    """Whether `model` is to be looked up in the registry rather than on disk. A file of that name wins."""
    if not isinstance(model, str | os.PathLike):
        raise UsageError(
            f"A model is a name or a path, not a {type(model).__name__}. "
            "To export a network of your own, give `foveal.fuse(network)` to `torch.onnx.export`."
        )
    path = Path(model)
    if not isinstance(model, str) or model != path.name or path.is_file() or (path / MODEL_FILE).is_file():
        return False
    return not path.suffix[1:].isalpha()


def locate(model: StrPath) -> Path:
    """The file of a registry name, a run folder or a path. Weights are downloaded if need be."""
    if looks_like_a_name(model):
        path = stored_weights(str(model))
        if not path.is_file():
            from foveal.models.store import fetch

            fetch(str(model), path)
        return path
    path = Path(model) / MODEL_FILE if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise FovealError(f"{path}: no such model file. Check the path, or list the named models with `foveal models`.")
    return path


def is_export(path: Path) -> bool:
    """Whether a model's file is an ONNX or OpenVINO graph, rather than weights."""
    return path.suffix.lower() in (".onnx", ".xml")


def read_card(path: Path) -> Card:
    try:
        with safe_open(path, "numpy") as file:
            return parse_card((file.metadata() or {}).get(METADATA_KEY), path)
    except (SafetensorError, OSError) as error:
        raise FovealError(
            f"{path}: not a foveal model file, or a damaged one ({first_line(error)}). "
            "Convert others' checkpoints with `foveal import`."
        ) from error
