"""Finding the weights in a checkpoint that another program saved, without running any of its code."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from foveal.errors import FovealError, first_line
from foveal.weights.importers.legacy_format import HoldsObjects, load_legacy, stand_in
from foveal.weights.importers.unpickler import MAX_INSTRUCTIONS, TooManyInstructions

_WRAPPERS = ("state_dict_ema", "state_dict", "model_state_dict", "model", "net")
_SAVE_WEIGHTS = "Save the network's state_dict() alone."


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The network's tensors by name, from a safetensors file or from either of `torch.save`'s formats."""
    if not path.is_file():
        raise FovealError(f"{path}: no such file. Check the path.")
    try:
        saved = _load(path)
    except HoldsObjects as error:
        raise FovealError(
            f"{path}: holds Python objects ({first_line(error)}), which foveal will not run. {_SAVE_WEIGHTS}"
        ) from error
    except TooManyInstructions as error:
        raise FovealError(
            f"{path}: holds too many values (over {MAX_INSTRUCTIONS:,} pickle instructions). {_SAVE_WEIGHTS}"
        ) from error
    except pickle.UnpicklingError as error:
        raise _damaged(path, str(error)) from error
    except OSError as error:
        raise FovealError(f"{path}: cannot be read ({first_line(error)}). Check its permissions.") from error
    if not isinstance(saved, Mapping):
        return {}
    inner: Any = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), saved)
    weights = {
        str(name).removeprefix("module."): tensor
        for name, tensor in inner.items()
        if isinstance(tensor, Tensor) and not str(name).endswith("num_batches_tracked")
    }
    # A stride of zero repeats a value, so a small file could have a network of any size built.
    if max((tensor.numel() for tensor in weights.values()), default=0) > path.stat().st_size:
        raise _damaged(path, "a tensor is larger than the file")
    return weights


def _load(path: Path) -> object:
    with path.open("rb") as file:
        start = file.read(1)
    if path.suffix != ".safetensors" and start == pickle.PROTO:
        return load_legacy(path)
    try:
        return safetensors.torch.load_file(path) if path.suffix == ".safetensors" else _load_zip(path)
    except HoldsObjects:
        raise
    except Exception as error:  # PyTorch's loader can raise nearly anything, and its messages advise running the file
        raise pickle.UnpicklingError("it is cut short, garbled, or in another format") from error


def _load_zip(path: Path) -> object:
    """The format of PyTorch 1.6 and later, by PyTorch's own restricted loader."""
    names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    with torch.serialization.safe_globals([(stand_in(name), name) for name in names]):
        return torch.load(path, "cpu", weights_only=True)


def _damaged(path: Path, reason: str) -> FovealError:
    return FovealError(f"{path}: damaged, or not a checkpoint ({reason}). Copy it again.")
