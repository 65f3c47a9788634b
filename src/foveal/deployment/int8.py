"""INT8 within a budget of accuracy: calibrate, measure, and keep the most sensitive layers in float."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from foveal.arrays import FloatArray, ImageArray
from foveal.caller import option
from foveal.card import Card
from foveal.deployment import quantisers
from foveal.deployment.accuracy import accuracy_metric
from foveal.deployment.calibration import CalibrationData
from foveal.errors import FovealError
from foveal.machine import cpu_count
from foveal.parallel import thread_map
from foveal.progress import log, with_progress
from foveal.runtime.engines.openvino import OpenVINOEngine, compile_model
from foveal.runtime.graphs import Graph, to_openvino
from foveal.runtime.pipeline import Pipeline

SENSITIVITY_IMAGES = 6


@dataclass(frozen=True)
class Int8Report:
    """INT8 beside f32.

    Attributes:
        metric, images: What the scores measure, and on how many images.
        f32_ms, int8_ms: The network's median time.
        in_float: How many sensitive layers were kept in float.

    Example:
        >>> report = foveal.Int8Report("top-1", 100, f32_score=0.9, int8_score=0.89, f32_ms=8, int8_ms=4, in_float=0)
        >>> report.f32_ms / report.int8_ms
        2.0
    """

    metric: str
    images: int
    f32_score: float
    int8_score: float
    f32_ms: float
    int8_ms: float
    in_float: int


def quantise(
    graph: onnx.ModelProto, card: Card, data: CalibrationData, max_drop: float
) -> tuple[onnx.ModelProto, Int8Report]:
    """The graph with as few layers in float as keep the loss within `max_drop`. At most half of them may be."""
    f32 = _pipeline(graph, card)
    metric = accuracy_metric(f32, data)
    log(f"Calibrating on {len(data.inputs)} images.")
    quantised = candidate = quantisers.insert_quantisers(graph, data.inputs)
    probes = data.inputs[:: math.ceil(len(data.inputs) / SENSITIVITY_IMAGES)]  # the first few may be of one class
    ranking: list[str] = []
    in_float = 0
    while True:
        int8 = _pipeline(candidate, card)
        score = metric.measure(int8)
        if metric.baseline - score <= max_drop:
            break
        log(f"With {in_float} layers in float, {metric.name} is {score:.4f} against {metric.baseline:.4f}.")
        ranking = ranking or _by_sensitivity(quantised, graph, probes)
        if in_float >= len(ranking) // 2:
            raise FovealError(
                f"INT8 loses {metric.baseline - score:.4f} of {metric.name} even with half of the layers in float, so "
                f"nothing was written. Allow more with {option('max_drop')}, or export without {option('int8')}."
            )
        in_float = min(math.ceil(1.5 * in_float) + 1, len(ranking) // 2)
        candidate = quantisers.restore_float(quantised, graph, ranking[:in_float])
    f32_ms, int8_ms = _median_milliseconds([f32, int8], data.inputs[0])
    return candidate, Int8Report(metric.name, metric.images, metric.baseline, score, f32_ms, int8_ms, in_float)


def _pipeline(graph: onnx.ModelProto, card: Card) -> Pipeline:
    return Pipeline(card, OpenVINOEngine(Graph(None, graph.SerializeToString)), card.decoding.for_scoring())


def _by_sensitivity(quantised: onnx.ModelProto, graph: onnx.ModelProto, inputs: Sequence[ImageArray]) -> list[str]:
    """The quantised activations, first those that change the scores most when they alone are quantised."""

    def scores(candidate: onnx.ModelProto) -> FloatArray:
        model = to_openvino(candidate.SerializeToString())
        model.reshape([1, *inputs[0].shape])
        compiled = compile_model(model, streams=cpu_count())
        return np.stack([compiled(pixels[None]).to_tuple()[-1] for pixels in inputs])

    def squared_error(tensor: str) -> float:
        alone = quantisers.restore_float(quantised, graph, set(tensors) - {tensor})
        return float(np.square(scores(alone) - f32_scores).sum())

    tensors, f32_scores = quantisers.quantised_tensors(quantised), scores(graph)
    errors = np.array(list(with_progress(thread_map(squared_error, tensors), "Ranking layers", len(tensors))))
    # OpenVINO 2026.5 now and then compiles a graph with a lone quantiser wrongly, so the worst are measured twice.
    worst = np.argsort(errors)[::-1][: math.ceil(len(tensors) / 4)]
    errors[worst] = np.fmin(errors[worst], list(thread_map(squared_error, [tensors[index] for index in worst])))
    return [tensors[index] for index in np.argsort(errors)[::-1]]


def _median_milliseconds(pipelines: Sequence[Pipeline], network_input: ImageArray) -> list[float]:
    runners = [pipeline.engine.runner(throughput=False) for pipeline in pipelines]
    times = np.zeros((21, len(runners)))
    for turn, index in np.ndindex(times.shape):
        started = time.perf_counter()
        runners[index](network_input[None], 1.0)
        times[turn, index] = 1000 * (time.perf_counter() - started)
    return [round(float(median), 2) for median in np.median(times, axis=0)]
