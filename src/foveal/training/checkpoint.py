"""A run's stored state: one safetensors file, with the config and the progress as JSON in its metadata."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from foveal.caller import option
from foveal.errors import FovealError, first_line
from foveal.training.config import RunState
from foveal.weights import migrations
from foveal.weights.model_file import read_metadata
from foveal.weights.networks import save_tensors

_METADATA_KEY = "foveal-run"


class Checkpoint(NamedTuple):
    state: RunState
    tensors: dict[str, Tensor]


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    save_tensors(checkpoint.tensors, {_METADATA_KEY: msgspec.json.encode(checkpoint.state).decode()}, path)


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        content = path.read_bytes()
        state, version = migrations.decode(
            read_metadata(content)[_METADATA_KEY], RunState, migrations.migrate_run, path
        )
        tensors = safetensors.torch.load(content)
    except (SafetensorError, OSError, KeyError, msgspec.DecodeError) as error:
        cure = f"Start a new run from the model file beside it, with {option('model')}."
        raise FovealError(f"{path}: damaged, or not a checkpoint ({first_line(error)}). {cure}") from error
    return Checkpoint(state, migrations.migrate_tensors(tensors, state.config.card.architecture, version))
