"""How a quantised model is compared with the f32 one: by the labels or, without any, by their agreement."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from foveal.boxes import box_area
from foveal.data.images import ImageSource
from foveal.data.sample import Dataset, Sample
from foveal.deployment.calibration import CalibrationData
from foveal.errors import FovealError
from foveal.evaluation.scores import score_model
from foveal.evaluation.voc import precision_recall_curves
from foveal.progress import log
from foveal.results import Detections, Result
from foveal.runtime.pipeline import Pipeline


class AccuracyMetric(NamedTuple):
    """A way to score models, with the number of images that it uses and the f32 model's score."""

    name: str
    images: int
    baseline: float
    measure: Callable[[Pipeline], float]


def accuracy_metric(f32: Pipeline, data: CalibrationData) -> AccuracyMetric:
    if data.dataset:
        return _by_labels(f32, data.dataset, data.samples)
    return _by_agreement(f32, data.validation_images)


def _by_labels(f32: Pipeline, dataset: Dataset, samples: Sequence[Sample]) -> AccuracyMetric:
    name, key = ("VOC mAP", "voc") if dataset.task == "detect" else ("top-1", "top1")
    baseline = score_model(f32, dataset, samples)
    for problem in baseline.problems:
        log(problem)

    def measure(pipeline: Pipeline) -> float:
        return score_model(pipeline, dataset, baseline.samples).metrics[key] or 0

    return AccuracyMetric(name, len(baseline.samples), baseline.metrics[key] or 0, measure)


def _by_agreement(f32: Pipeline, images: Sequence[ImageSource]) -> AccuracyMetric:
    """What the f32 model was unsure of counts for little."""
    readable, references = [], []
    outcomes = f32.map(images, source=lambda image: image, sink=lambda _, outcome: outcome.result)
    for image, result in zip(images, outcomes, strict=True):
        if isinstance(result, FovealError):
            log(result)
        else:
            readable.append(image)
            references.append(result)
    if not readable:
        raise FovealError("None of the images to measure INT8 on can be decoded. Copy them again.")
    is_classifier = f32.card.task == "classify"
    agreement = _class_agreement(references) if is_classifier else _box_agreement(references, f32.card.decoding.conf)

    def measure(pipeline: Pipeline) -> float:
        results = pipeline.map(readable, source=lambda image: image, sink=lambda _, outcome: outcome.unwrap())
        return agreement(list(results))

    return AccuracyMetric("agreement", len(readable), 1.0, measure)


def _class_agreement(references: Sequence[Result]) -> Callable[[Sequence[Result]], float]:
    """One minus the probability, by f32's estimate, that is lost by giving another answer than its own."""
    probabilities = [reference.scores[np.argsort(reference.class_ids)] for reference in references]

    def agreement(results: Sequence[Result]) -> float:
        losses = [row.max() - row[found.class_ids[0]] for row, found in zip(probabilities, results, strict=True)]
        return 1 - float(np.mean(losses))

    return agreement


def _box_agreement(references: Sequence[Result], conf: float) -> Callable[[Sequence[Result]], float]:
    """mAP against f32's detections. Those between half of the threshold and the threshold count as difficult."""
    samples = []
    for reference in references:
        assert isinstance(reference, Detections)
        kept = reference[reference.scores > conf / 2]
        difficult, crowd = kept.scores <= conf, np.zeros(len(kept), bool)
        samples.append(Sample("", kept.class_ids, kept.boxes, difficult, crowd, box_area(kept.boxes)))
    if all(sample.difficult.all() for sample in samples):
        raise FovealError(
            "The model finds nothing in these photos, so INT8 cannot be judged. Give photos of its objects."
        )

    def agreement(results: Sequence[Result]) -> float:
        curves = precision_recall_curves(samples, [found for found in results if isinstance(found, Detections)])
        return float(np.mean([curve.average_precision() for curve in curves.values()]))

    return agreement
