"""A run's stored state: one safetensors file, with the plan and the progress as JSON in its metadata."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from foveal import files
from foveal.card import FORMAT_VERSION, Card, require_known_version
from foveal.errors import FovealError, first_line
from foveal.models.store import storable
from foveal.training.recipes import RecipeName

_KEY = "foveal-run"


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What was settled before the first step. A run ends at `epochs` or `minutes`, whichever comes first.

    Attributes:
        finetune: The backbone is pretrained, and is trained gently.
        data: A digest of the samples, so that a run is never resumed on others.
    """

    card: Card
    recipe: RecipeName
    epochs: int | None
    minutes: float | None
    batch: int
    rate: float
    seed: int
    finetune: bool
    data: str


class Run(msgspec.Struct, kw_only=True):
    """How far a run has come. All randomness follows from the plan's seed and `step`.

    Attributes:
        seconds, first_step_at: The time used over all sittings, and how much of it went before the first step.
        losses: Those of the steps since the last row of `history`.
        best: The row of `history` whose weights are in the model file.
    """

    format_version: int = FORMAT_VERSION
    plan: Plan
    step: int = 0
    seconds: float = 0
    first_step_at: float = 0
    losses: list[float] = []
    history: list[dict[str, Any]] = []
    best: dict[str, Any] | None = None
    finished: bool = False


def save(path: Path, run: Run, tensors: dict[str, Tensor]) -> None:
    files.write(
        path, safetensors.torch.save(storable(tensors), {_KEY: msgspec.json.encode(run).decode()}), durable=True
    )


def load(path: Path) -> tuple[Run, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {})[_KEY]
        require_known_version(msgspec.json.decode(text)["format_version"], path)
        return msgspec.json.decode(text, type=Run), safetensors.torch.load(path.read_bytes())
    except (SafetensorError, OSError, KeyError, TypeError, msgspec.DecodeError) as error:
        cure = "Start a new run from the model file beside it, with --model."
        raise FovealError(f"{path}: damaged, or not a checkpoint ({first_line(error)}). {cure}") from error
