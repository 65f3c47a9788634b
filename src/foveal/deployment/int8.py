"""INT8 within a budget of accuracy: calibrate, measure, and keep the most sensitive layers in float."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import onnx

from foveal import boxes as geometry
from foveal.card import Card
from foveal.data.classes import match_classes
from foveal.data.images import Pixels, Source
from foveal.data.read import read
from foveal.data.sample import Dataset, Sample
from foveal.data.sources import expand
from foveal.deployment import quantisers
from foveal.errors import FovealError, import_extra
from foveal.evaluation.scores import score, score_boxes
from foveal.files import StrPath
from foveal.parallel import ordered_map
from foveal.progress import say, track
from foveal.results import Detections
from foveal.runtime.engines import Graph, OpenVINO
from foveal.runtime.model import Model
from foveal.runtime.preprocess import fit, read_for

CALIBRATED, MEASURED, PROBED = 128, 1000, 6
"""The most images that calibrate, that measure the loss, and that rank the layers."""
Item = TypeVar("Item")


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


class Photos(NamedTuple):
    """Inputs to calibrate on, and images to measure on. With labels, those are `samples` of a `dataset`."""

    inputs: list[Pixels]
    sources: list[Source]
    dataset: Dataset | None = None
    samples: Sequence[Sample] = ()


def gather(data: StrPath, images: StrPath | None, card: Card) -> Photos:
    """Calibrate on `train` and measure on `val`, where the data has them. `test` is only used if it is all there is."""
    import_extra("nncf", "int8")
    try:
        dataset = read(data, images, trust_sizes=False)
    except FovealError as error:
        sources = _readable([item.source for item in expand([images or data]) if item.kind == "image"], card, MEASURED)
        if not sources:
            raise
        say(f"No labels are used, so INT8 is measured by its agreement with f32. ({error})")
        return Photos(_inputs(sources, card), sources)
    anything = next(iter(dataset.splits.values()))
    calibration = dataset.splits.get("train") or dataset.splits.get("val") or anything
    samples = _spread(dataset.splits.get("val", calibration), MEASURED)
    inputs = _inputs(_readable([sample.source for sample in calibration], card, CALIBRATED), card)
    if not inputs:
        raise FovealError(f"{data}: none of its images can be decoded. `foveal check` says why.")
    if dataset.task == card.task and match_classes(dataset.classes, card):
        return Photos(inputs, [sample.source for sample in samples], dataset, samples)
    say("The labels are not the model's classes, so INT8 is measured by its agreement with f32.")
    return Photos(inputs, _readable([sample.source for sample in samples], card, MEASURED))


def quantise(graph: onnx.ModelProto, card: Card, photos: Photos, max_drop: float) -> tuple[onnx.ModelProto, Int8Report]:
    """The graph with as few layers in float as keep the loss within `max_drop`. At most half of them may be."""
    exact = _model(graph, card)
    metric, measure = _labelled(photos) if photos.dataset else _agreement(exact, photos.sources)
    say(f"Calibrating on {len(photos.inputs)} images.")
    baseline, whole = measure(exact), quantisers.place(graph, photos.inputs)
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
    return candidate, Int8Report(metric, len(photos.sources), baseline, reached, f32_ms, int8_ms, count)


def _model(graph: onnx.ModelProto, card: Card) -> Model:
    return Model(card, OpenVINO(Graph(None, graph.SerializeToString)), card.decoding).tuned(
        conf=card.decoding.scoring_conf
    )


def _labelled(photos: Photos) -> tuple[str, Callable[[Model], float]]:
    dataset = photos.dataset
    assert dataset
    name, key = ("VOC mAP", "voc") if dataset.task == "detect" else ("top-1", "top1")
    return name, lambda model: score(model, dataset, photos.samples).metrics[key] or 0


def _agreement(exact: Model, sources: list[Source]) -> tuple[str, Callable[[Model], float]]:
    """Scores that take the f32 model's answers as the truth, but forgive what it was itself unsure of."""
    truths = exact(sources)
    if exact.card.task == "classify":
        chances = [found.scores[np.argsort(found.class_ids)] for found in truths]

        def agreement(model: Model) -> float:
            pairs = zip(chances, model(sources), strict=True)
            return 1 - float(np.mean([row.max() - row[found.class_ids[0]] for row, found in pairs]))

        return "agreement", agreement

    conf, samples = exact.card.decoding.conf, []
    for found in truths:
        assert isinstance(found, Detections)
        kept = found[found.scores > conf / 2]
        crowd = np.zeros(len(kept), bool)
        samples.append(Sample("", kept.class_ids, kept.boxes, kept.scores <= conf, crowd, geometry.area(kept.boxes)))
    if all(sample.difficult.all() for sample in samples):
        raise FovealError(
            "The model finds nothing in these photos, so INT8 cannot be judged. Give photos of its objects."
        )

    def precision(model: Model) -> float:
        results = [found for found in model(sources) if isinstance(found, Detections)]
        return score_boxes(samples, results, model.classes, range(len(model.classes))).metrics["voc"] or 0

    return "agreement", precision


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


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many, drawn by a fixed seed."""
    return [items[row] for row in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def _readable(sources: Sequence[Source], card: Card, most: int) -> list[Source]:
    def decodes(source: Source) -> bool:
        try:
            read_for(source, card.preprocessing)
        except FovealError as error:
            say(error)
            return False
        return True

    return list(filter(decodes, _spread(sources, most)))


def _inputs(sources: Sequence[Source], card: Card) -> list[Pixels]:
    return [fit(read_for(source, card.preprocessing)[0], card.preprocessing) for source in _spread(sources, CALIBRATED)]
