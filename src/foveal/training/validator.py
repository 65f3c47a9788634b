"""Scoring a network during training."""

import time
from collections.abc import Sequence

from torch import nn

from foveal.card import Card
from foveal.compile.torch_engine import TorchEngine
from foveal.data.sample import Dataset, Sample
from foveal.evaluation.scores import Scores, score_model
from foveal.runtime.pipeline import Pipeline


class Validator:
    """Scores as `foveal eval` does, but in PyTorch, which needs no compiling. `seconds` is its latest duration."""

    def __init__(self, card: Card, dataset: Dataset, samples: Sequence[Sample], device: str) -> None:
        self.card, self.dataset, self.samples, self.device = card, dataset, samples, device
        self.seconds: float | None = None

    def __call__(self, network: nn.Module) -> Scores:
        started = time.monotonic()
        engine = TorchEngine(network, self.card, self.device, amp=True)
        pipeline = Pipeline(self.card, engine, self.card.decoding.for_scoring())
        scores = score_model(pipeline, self.dataset, self.samples)
        self.seconds = time.monotonic() - started
        return scores
