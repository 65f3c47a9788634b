"""Scoring a network during training."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
from torch import nn

from foveal import distributed
from foveal.card import FORMAT_VERSION, Card
from foveal.compile.torch_engine import TorchEngine
from foveal.data.sample import Dataset, Sample
from foveal.evaluation.scores import Scores, score_model
from foveal.runtime.engines import Engine
from foveal.runtime.engines.openvino import OpenVINOEngine
from foveal.runtime.graphs import Graph
from foveal.runtime.pipeline import Pipeline
from foveal.weights.model_file import ModelFile
from foveal.weights.networks import contiguous_copies
from foveal.weights.portable import shipped_graph, with_weights

MIN_PIXELS_TO_COMPILE = 10**7
"""With so many to score, OpenVINO makes up for the time that it takes to compile."""
_REHEARSED_IMAGES = 4


class Validator:
    """Scores as `foveal eval` does. `seconds` is its latest duration."""

    def __init__(self, card: Card, dataset: Dataset, samples: Sequence[Sample], device: str) -> None:
        self.card, self.dataset, self.samples, self.device = card, dataset, samples, device
        self.seconds = 0.0

    def __call__(self, network: nn.Module) -> Scores:
        started = time.monotonic()
        scores = score_model(self._pipeline(network), self.dataset, self.samples)
        self.seconds = time.monotonic() - started
        return scores

    def rehearse(self, network: nn.Module) -> None:
        """Estimate `seconds` from a few images."""
        started = time.monotonic()
        pipeline, own = self._pipeline(network), distributed.shard(self.samples)
        count = max(_REHEARSED_IMAGES, pipeline.engine.batch_size)
        marks = []
        for samples in (own[:1], own[1 : count + 1]):  # the first call prepares kernels
            list(pipeline.map(samples, source=lambda sample: sample.source, sink=lambda *_: None))
            marks.append(time.monotonic())
        self.seconds = marks[0] - started + (marks[1] - marks[0]) * len(own) / max(1, min(count, len(own) - 1))

    def _pipeline(self, network: nn.Module) -> Pipeline:
        return Pipeline(self.card, self._engine(network), self.card.decoding.for_scoring())

    def _engine(self, network: nn.Module) -> Engine:
        size, graph = self.card.preprocessing.size, shipped_graph(self.card)
        if graph is None or self.device != "cpu" or len(self.samples) * math.prod(size) < MIN_PIXELS_TO_COMPILE:
            return TorchEngine(network, self.card, self.device, amp=True)
        content = safetensors.torch.save(contiguous_copies(network.state_dict()))
        model = with_weights(graph, ModelFile(Path(), content, self.card, FORMAT_VERSION), self.card)
        return OpenVINOEngine(Graph(None, lambda: model, input_size=size))
