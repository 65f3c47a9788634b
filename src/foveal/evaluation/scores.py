"""Running a model over labelled samples, and scoring what it finds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from foveal import distributed
from foveal.arrays import BoolArray, IntArray
from foveal.card import Card, Decoding
from foveal.data.classes import match_classes
from foveal.data.sample import Dataset, Problem, Sample, unreadable
from foveal.errors import FovealError
from foveal.evaluation import coco, voc
from foveal.evaluation.coco import Metrics
from foveal.evaluation.suspects import Suspect
from foveal.progress import with_progress
from foveal.results import Classification, Detections, Result
from foveal.runtime.pipeline import Outcome, Pipeline


@dataclass
class Scores:
    """How a model did.

    Attributes:
        metrics: `top1` and `top5`; or `voc07` (11-point), `voc` (all points) and COCO's `ap`, `ap50` and the rest.
        per_class: The same by class name, with the `precision` and `recall` at the class's threshold `conf`.
        samples, results: What was scored. Detections are numbered by the data's classes.
        curves: The precision-recall curve of each class.
        true_class_ids: For a classifier, each sample's class by the model's numbering.
        max_detections: How many detections of one class in one image count for COCO's figures.
        unmatched: The data's classes that the model does not know. They count for nothing.
        suspects: Each image's likeliest label error, the likeliest of all first.

    Example:
        >>> scores = foveal.evaluate("run", "my-photos")
        >>> scores.split, list(scores.per_class), scores.metrics["ap50"] > 0.5
        ('val', ['disc', 'square'], True)
    """

    metrics: Metrics
    per_class: dict[str, Metrics]
    samples: Sequence[Sample] = field(repr=False)
    results: Sequence[Result] = field(repr=False)
    curves: dict[str, voc.PrecisionRecall] = field(default_factory=dict, repr=False)
    true_class_ids: IntArray | None = field(default=None, repr=False)
    max_detections: int | None = None
    split: str = "val"
    unmatched: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list, repr=False)

    @property
    def fitness(self) -> float:
        """One figure to rank models by: top-1, or the mean of VOC's and COCO's AP."""
        return float(np.mean([self.metrics[name] or 0 for name in ("top1", "voc", "ap") if name in self.metrics]))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for top-1 or AP50, with each image as one trial. That is cautious for AP50."""
        value, count, z = self.metrics.get("top1", self.metrics.get("ap50")) or 0, len(self.samples), 1.96
        centre = (count * value + z**2 / 2) / (count + z**2)
        margin = z * math.sqrt(count * value * max(0, 1 - value) + z**2 / 4) / (count + z**2)
        return round(max(0, centre - margin), 3), round(min(1, centre + margin), 3)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal eval --json` prints it."""
        return {
            "split": self.split,
            "images": len(self.samples),
            **self.metrics,
            "interval": self.interval,
            **({"max_detections": self.max_detections} if self.max_detections else {}),
            "per_class": self.per_class,
            "unmatched": self.unmatched,
            "suspects": [suspect.to_dict() for suspect in self.suspects],
            "problems": [problem._asdict() for problem in self.problems],
        }


def score_model(pipeline: Pipeline, dataset: Dataset, samples: Sequence[Sample]) -> Scores:
    """Score a model on some of a data set's samples. Under torchrun, processes share them and all get the scores.

    A detector keeps every detection above its pipeline's threshold, and at least as many as the samples call for.
    """
    card = pipeline.card
    if card.task != dataset.task:
        kind, labels = ("classifier", "boxes") if dataset.task == "detect" else ("detector", "a class per image")
        raise FovealError(f"{dataset.path}: has {labels}, but the model is a {kind}. Choose another model.")
    matches = match_classes(dataset.classes, card)
    if dataset.task == "classify":
        samples = [sample for sample in samples if sample.class_ids[0] in matches]
    if not matches or not samples:
        data_names, model_names = ", ".join(dataset.classes[:4]), ", ".join(card.classes[:4])
        raise FovealError(
            f"{dataset.path}: the model knows none of its classes ({data_names}, against {model_names}). "
            "Name them alike."
        )

    decoding = msgspec.structs.replace(pipeline.decoding, limit=detection_limit(pipeline.decoding.limit, samples))
    outcomes = list(zip(samples, _predict(replace(pipeline, decoding=decoding), samples, matches), strict=True))
    problems = [unreadable(sample.file, found) for sample, found in outcomes if isinstance(found, FovealError)]
    samples = [sample for sample, found in outcomes if not isinstance(found, FovealError)]
    if not samples:
        raise FovealError(f"Nothing could be scored. {problems[0]}")
    if dataset.task == "classify":
        rankings = [replace(found, classes=card.classes) for _, found in outcomes if isinstance(found, Classification)]
        scores = _score_classes(samples, rankings, dataset.classes, matches)
    else:
        detections = [replace(found, classes=dataset.classes) for _, found in outcomes if isinstance(found, Detections)]
        scores = score_detections(samples, detections, dataset.classes, list(matches), decoding)
    unmatched = [name for class_id, name in enumerate(dataset.classes) if class_id not in matches]
    return replace(scores, problems=problems, unmatched=unmatched)


def at_thresholds(scores: Scores, thresholds: Mapping[str, float]) -> Scores:
    """With each class's precision and recall. A classifier's answer counts if it is the best and above its threshold.

    Args:
        thresholds: By the names in `per_class`.
    """
    per_class = {}
    for name, row in scores.per_class.items():
        precision, recall = scores.curves[name].at(thresholds[name])
        per_class[name] = row | {"conf": thresholds[name], "precision": precision, "recall": recall}
    return replace(scores, per_class=per_class)


def thresholds_by_data_class(classes: Sequence[str], card: Card, decoding: Decoding) -> dict[str, float]:
    """A model's thresholds, by a data set's names for its classes."""
    thresholds = decoding.thresholds(card.classes)
    return {classes[own]: thresholds[models] for own, models in match_classes(classes, card).items()}


def detection_limit(limit: int, samples: Sequence[Sample]) -> int:
    """`limit`, or twice as many detections as the fullest image has objects, rounded up to a hundred."""
    most = max(len(sample.boxes) for sample in samples)
    return max(limit, 100 * math.ceil(2 * most / 100))


def _predict(pipeline: Pipeline, samples: Sequence[Sample], matches: Mapping[int, int]) -> list[Result | FovealError]:
    """Each sample's result, cut down to what scoring needs. Detections get the data's class ids."""
    to_data_ids = np.full(len(pipeline.card.classes), -1, np.int32)
    to_data_ids[list(matches.values())] = list(matches)

    def sink(_: Sample, outcome: Outcome) -> Result | FovealError:
        match outcome.result:
            case Detections() as found:
                class_ids = to_data_ids[found.class_ids]
                return replace(found, class_ids=class_ids, classes=())[class_ids >= 0]
            case Classification() as found:
                return Classification(found.scores[:5].copy(), found.class_ids[:5].copy(), ())
        return outcome.result

    own = distributed.shard(samples)
    results = pipeline.map(own, source=lambda sample: sample.source, sink=sink)
    shards = distributed.all_gather(list(with_progress(results, "Scoring", len(own))))
    return [shards[index % len(shards)][index // len(shards)] for index in range(len(samples))]


def _score_classes(
    samples: Sequence[Sample], results: Sequence[Classification], classes: Sequence[str], matches: Mapping[int, int]
) -> Scores:
    labels = np.concatenate([sample.class_ids for sample in samples])
    true_class_ids = np.array([matches[label] for label in labels.tolist()])
    hits = np.stack([found.class_ids for found in results]) == true_class_ids[:, None]

    def accuracies(rows: BoolArray) -> Metrics:
        return {"top1": float(rows[:, 0].mean()), "top5": float(rows.any(1).mean())}

    answers = np.array([found.class_ids[0] for found in results])
    confidences = np.array([found.scores[0] for found in results])
    order = np.argsort(-confidences, kind="stable")
    per_class, curves = dict[str, Metrics](), {}
    for class_id in np.unique(labels).tolist():
        own_hits = hits[labels == class_id]
        per_class[classes[class_id]] = {"images": len(own_hits), **accuracies(own_hits)}
        rows = order[answers[order] == matches[class_id]]
        curves[classes[class_id]] = voc.PrecisionRecall(confidences[rows], hits[rows, 0], len(own_hits))
    return Scores(accuracies(hits), per_class, samples, results, curves, true_class_ids=true_class_ids)


def score_detections(
    samples: Sequence[Sample],
    results: Sequence[Detections],
    classes: Sequence[str],
    class_ids: Sequence[int],
    decoding: Decoding | None = None,
) -> Scores:
    """Score detections, each image's best first, on the classes in `class_ids`."""
    max_detections = coco.max_detections_for(samples)
    coco_metrics, coco_per_class = coco.average_precision(samples, results, class_ids, max_detections)
    curves, per_class = {}, dict[str, Metrics]()
    for class_id, curve in voc.precision_recall_curves(samples, results, decoding).items():
        if class_id in coco_per_class:
            curves[classes[class_id]] = curve
            per_class[classes[class_id]] = {
                "objects": curve.objects,
                "voc07": curve.eleven_point_average_precision(),
                "voc": curve.average_precision(),
                **coco_per_class[class_id],
            }
    voc_metrics: Metrics = {
        name: float(np.mean([row[name] or 0 for row in per_class.values()])) if per_class else None
        for name in ("voc07", "voc")
    }
    return Scores(voc_metrics | coco_metrics, per_class, samples, results, curves, max_detections=max_detections)
