"""INT8 within a budget of accuracy: calibrate, measure, and keep the most sensitive layers in float."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from foveal.card import Card
from foveal.data.images import Pixels
from foveal.deployment import quantisers
from foveal.deployment.calibration import Photos, yardstick
from foveal.errors import FovealError
from foveal.parallel import ordered_map
from foveal.progress import say, track
from foveal.runtime.engines import Graph, OpenVINO
from foveal.runtime.model import Model

PROBED = 6
"""How many images rank the layers."""


@dataclass(frozen=True)
class Int8Report:
    """INT8 beside f32: `metric` on so many `images`, and the network's median milliseconds."""

    metric: str
    images: int
    f32_score: float
    int8_score: float
    f32_ms: float
    int8_ms: float
    in_float: int


def quantise(graph: onnx.ModelProto, card: Card, photos: Photos, max_drop: float) -> tuple[onnx.ModelProto, Int8Report]:
    """The graph with as few layers in float as keep the loss within `max_drop`. At most half of them may be."""
    exact = _model(graph, card)
    metric, images, baseline, measure = yardstick(exact, photos)
    say(f"Calibrating on {len(photos.inputs)} images.")
    whole = quantisers.place(graph, photos.inputs)
    candidate, count = whole, 0
    ranking: list[str] = []
    while baseline - (reached := measure(model := _model(candidate, card))) > max_drop:
        say(f"With {count} layers in float, {metric} is {reached:.4f} against {baseline:.4f}.")
        ranking = ranking or _by_sensitivity(whole, graph, exact, photos.inputs[:PROBED])
        if count >= len(ranking) // 2:
            raise FovealError(
                f"INT8 loses {baseline - reached:.4f} of {metric} even with half of the layers in float, so nothing "
                "was written. Allow more with --max-drop, or export without --int8."
            )
        count = min(math.ceil(1.5 * count) + 1, len(ranking) // 2)
        candidate = quantisers.in_float(whole, graph, ranking[:count])
    f32_ms, int8_ms = _milliseconds([exact, model], photos.inputs[0])
    return candidate, Int8Report(metric, images, baseline, reached, f32_ms, int8_ms, count)


def _model(graph: onnx.ModelProto, card: Card) -> Model:
    return Model(card, OpenVINO(Graph(None, graph.SerializeToString)), card.decoding).tuned(
        conf=card.decoding.scoring_conf
    )


def _by_sensitivity(
    whole: onnx.ModelProto, graph: onnx.ModelProto, exact: Model, inputs: Sequence[Pixels]
) -> list[str]:
    """The quantised activations, first those that change the scores most when they alone are quantised."""

    def scores(model: Model) -> np.ndarray:
        run = model.engine.runner(many=True)
        return np.stack([run(pixels[None], None)[-1] for pixels in inputs])

    def harm(tensor: str) -> float:
        alone = quantisers.in_float(whole, graph, set(tensors) - {tensor})
        return float(np.square(scores(_model(alone, exact.card)) - wanted).sum())

    tensors, wanted = quantisers.quantised_tensors(whole), scores(exact)
    harms = list(track(ordered_map(harm, tensors), "Ranking layers", len(tensors)))
    return [tensors[row] for row in np.argsort(harms)[::-1]]


def _milliseconds(models: Sequence[Model], pixels: Pixels) -> list[float]:
    runs, times = [model.engine.runner(many=False) for model in models], np.zeros((21, len(models)))
    for turn, column in np.ndindex(times.shape):
        began = time.perf_counter()
        runs[column](pixels[None], None)
        times[turn, column] = 1000 * (time.perf_counter() - began)
    return [round(float(median), 2) for median in np.median(times, axis=0)]
