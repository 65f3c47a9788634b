"""Running a model over labelled samples, and scoring what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foveal import parallel
from foveal.boxes import Integers
from foveal.data.classes import match_classes
from foveal.data.sample import Dataset, Problem, Sample
from foveal.data.table import unreadable
from foveal.errors import FovealError
from foveal.evaluation import coco, voc
from foveal.progress import track
from foveal.results import Classification, Detections, Result
from foveal.runtime.model import Model, Seen

Figures = dict[str, float | None]


@dataclass
class Scores:
    """How a model did.

    Attributes:
        metrics: `top1` and `top5`; or `voc07` (11-point), `voc` (all points) and COCO's `ap`, `ap50` and the rest.
        unmatched: The data's classes that the model does not know. They count for nothing.
        samples, results: What was scored. Detections are numbered by the data's classes.
        truths: For a classifier, each sample's class by the model's numbering.
    """

    metrics: Figures
    per_class: dict[str, Figures]
    samples: Sequence[Sample] = field(repr=False)
    results: Sequence[Result] = field(repr=False)
    curves: dict[str, voc.Curve] = field(default_factory=dict, repr=False)
    truths: Integers | None = field(default=None, repr=False)
    split: str = "val"
    unmatched: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def headline(self) -> float:
        """One figure to rank models by: top-1, or the mean of VOC's and COCO's AP."""
        return float(np.mean([self.metrics[name] or 0 for name in ("top1", "voc", "ap") if name in self.metrics]))

    def to_dict(self) -> dict[str, Any]:
        """As `foveal eval --json` prints it."""
        facts = {"split": self.split, "images": len(self.samples), **self.metrics, "per_class": self.per_class}
        return facts | {"unmatched": self.unmatched, "problems": [problem._asdict() for problem in self.problems]}


def score(model: Model, dataset: Dataset, samples: Sequence[Sample]) -> Scores:
    """Score a model on some of a data set's samples. Under torchrun, processes share them and all get the scores."""
    if model.card.task != dataset.task:
        kinds = ("classifier", "boxes") if dataset.task == "detect" else ("detector", "a class per image")
        raise FovealError(f"{dataset.path}: has {kinds[1]}, but the model is a {kinds[0]}. Choose another model.")
    matched = match_classes(dataset.classes, model.card)
    if dataset.task == "classify":
        samples = [sample for sample in samples if sample.class_ids[0] in matched]
    if not matched or not samples:
        ours, theirs = (", ".join(names[:4]) for names in (model.classes, dataset.classes))
        raise FovealError(
            f"{dataset.path}: the model knows none of its classes ({theirs}, against {ours}). Name them alike."
        )

    outcomes = list(zip(samples, _run(model, samples, matched), strict=True))
    problems = [unreadable(sample.file, found) for sample, found in outcomes if isinstance(found, FovealError)]
    samples = [sample for sample, found in outcomes if not isinstance(found, FovealError)]
    if not samples:
        raise FovealError(f"Nothing could be scored. {problems[0]}")
    if dataset.task == "classify":
        rankings = [replace(found, classes=model.classes) for _, found in outcomes if isinstance(found, Classification)]
        scores = _score_classes(samples, rankings, dataset.classes, matched)
    else:
        detections = [replace(found, classes=dataset.classes) for _, found in outcomes if isinstance(found, Detections)]
        scores = score_boxes(samples, detections, dataset.classes, list(matched), model.decoding.voc_shift)
    return replace(
        scores, problems=problems, unmatched=[n for row, n in enumerate(dataset.classes) if row not in matched]
    )


def _run(model: Model, samples: Sequence[Sample], matched: dict[int, int]) -> list[Result | FovealError]:
    to_data = np.full(len(model.classes), -1)
    to_data[list(matched.values())] = list(matched)

    def trim(_: Sample, seen: Seen) -> Result | FovealError:
        found = seen.found
        if isinstance(found, FovealError):
            return found
        if isinstance(found, Detections):
            return replace(found, class_ids=to_data[found.class_ids], classes=())[to_data[found.class_ids] >= 0]
        return Classification(found.scores[:5].copy(), found.class_ids[:5].copy(), ())

    mine = parallel.shard(samples)
    shares = parallel.gather(list(track(model.stream(mine, lambda sample: sample.source, trim), "Scoring", len(mine))))
    return [shares[row % len(shares)][row // len(shares)] for row in range(len(samples))]


def _score_classes(
    samples: Sequence[Sample], results: Sequence[Classification], classes: Sequence[str], matched: dict[int, int]
) -> Scores:
    labels = np.concatenate([sample.class_ids for sample in samples])
    truths = np.array([matched[label] for label in labels.tolist()])
    hits = np.stack([found.class_ids for found in results]) == truths[:, None]

    def figures(rows: Any) -> Figures:
        return {"top1": float(hits[rows, 0].mean()), "top5": float(hits[rows].any(1).mean())}

    per_class = {classes[n]: {"images": int((labels == n).sum()), **figures(labels == n)} for n in np.unique(labels)}
    return Scores(figures(slice(None)), per_class, samples, results, truths=truths)


def score_boxes(
    samples: Sequence[Sample],
    results: Sequence[Detections],
    classes: Sequence[str],
    known: Sequence[int],
    shift: float = 0,
) -> Scores:
    """Score detections, each image's best first, on the classes numbered in `known`."""
    curves = {number: curve for number, curve in voc.curves(samples, results, shift).items() if number in known}
    overall, coco_classes = coco.average_precision(samples, results, known)
    per_class: dict[str, Figures] = {
        classes[n]: {
            "objects": curve.objects,
            "voc07": curve.eleven_points(),
            "voc": curve.all_points(),
            **coco_classes[n],
        }
        for n, curve in curves.items()
    }
    means: Figures = {
        name: float(np.mean([row[name] or 0 for row in per_class.values()])) if per_class else None
        for name in ("voc07", "voc")
    }
    return Scores(means | overall, per_class, samples, results, {classes[n]: curve for n, curve in curves.items()})
