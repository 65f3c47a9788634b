"""What a run settles before its first step, and how far it has come. Both are stored in its checkpoint."""

from typing import Any

import msgspec

from foveal.card import FORMAT_VERSION, Card, Size
from foveal.training.recipes import RecipeName
from foveal.training.splits import Unlabelled

HistoryRow = dict[str, Any]
"""An epoch's number, step, loss and time, and its validation scores if it has any."""


class TrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A run ends at `epochs` or `minutes`, whichever comes first.

    Attributes:
        finetune: The backbone is pretrained, and learns slowly.
        is_trained: So is the rest, but for the class head. Its BatchNorms keep their statistics too.
        crop: A detector learns from crops of at most this side.
        progressive: The images start smaller, which is quicker.
        data_digest: Of the samples, so that a run is never resumed on others. Without one, its classes must match.
        initial_model: The name that the run started from, or the digest of that model file. Format 1 has none.
    """

    card: Card
    recipe: RecipeName
    epochs: int | None
    minutes: float | None
    batch_size: int
    lr: float
    seed: int
    finetune: bool
    data_digest: str | None
    initial_model: str | None = None
    unlabelled: Unlabelled = "background"
    is_trained: bool = False
    mirror: bool = True
    colour: bool = True
    crop: int | None = None
    progressive: bool = True

    def input_size(self, progress: float) -> Size:
        """With progressive resizing, it grows from two thirds of the card's, in steps of 32 pixels."""
        full = self.card.preprocessing.size
        if not self.progressive or self.recipe == "paper" or min(full) < 128 or progress >= 0.75:
            return full
        scale = 0.65 + 0.35 * progress / 0.75
        width, height = (min(side, 32 * round(side * scale / 32)) for side in full)
        return width, height


class RunState(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """All randomness follows from the seed and `step`, so no random state is stored.

    Attributes:
        seconds, first_step_at: The time used over all restarts, and how much of it went before the first step.
        losses: Those of the steps since the last row of `history`.
        best: The row of `history` whose weights are in the model file, with the best fitness so far as `headline`.
    """

    format_version: int = FORMAT_VERSION
    config: TrainConfig
    step: int = 0
    seconds: float = 0
    first_step_at: float = 0
    losses: list[float] = []
    history: list[HistoryRow] = []
    best: HistoryRow | None = None
    finished: bool = False
