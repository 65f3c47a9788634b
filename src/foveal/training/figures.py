"""What a run's folder gets beside the model: metrics, curves and drawn samples."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foveal import files, plots
from foveal.card import Levels
from foveal.data.images import ImageSource, encode_image
from foveal.evaluation.scores import Scores
from foveal.evaluation.voc import best_f1_threshold
from foveal.fonts import legible_name
from foveal.results import Detections, Result
from foveal.runtime.draw import contact_sheet
from foveal.training.config import HistoryRow

METRIC_LABELS = {"top1": "top-1", "top5": "top-5", "voc07": "VOC07 mAP", "voc": "VOC mAP", "ap50": "AP50", "ap": "AP"}


def describe_epoch(row: HistoryRow) -> str:
    labels = {"loss": "loss", **METRIC_LABELS}
    figures = "".join(f", {label} {row[name]:.3f}" for name, label in labels.items() if row.get(name) is not None)
    name = f"Epoch {row['epoch']:g}" if row["step"] else "The initial model"
    return f"{name} at {row['seconds']:.0f} s{figures}"


def save_metrics(path_of: Callable[[str], Path], history: Sequence[HistoryRow]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in history for name in row}))
    writer.writeheader()
    writer.writerows(history)
    files.write(path_of("metrics.csv"), text.getvalue().encode())


def save_figures(path_of: Callable[[str], Path], history: Sequence[HistoryRow], scores: Scores, levels: Levels) -> None:
    """Draw the run's curves, and what the best model made of the validation images."""
    files.write(path_of("curves.png"), plots.render(partial(_curves, history), (9, 3.4)))
    if scores.true_class_ids is None:
        files.write(path_of("precision-recall.png"), plots.render(partial(_precision_recall, scores), (7.5, 4.6)))
    else:
        files.write(path_of("confusion.png"), plots.render(partial(_confusion, scores), (8, 7.5)))
    files.write(path_of("samples.jpg"), encode_image(contact_sheet(_samples(scores), levels), "samples.jpg"))


def _curves(history: Sequence[HistoryRow], figure: Any) -> None:
    left, right = figure.subplots(1, 2)
    for axes, names in [(left, {"loss": "training loss"}), (right, METRIC_LABELS)]:
        for name, label in names.items():
            if points := [(row["epoch"], row[name]) for row in history if row.get(name) is not None]:
                axes.plot(*zip(*points, strict=True), ".-", label=label)
        axes.set_xlabel("epoch")
        axes.legend()
    right.set_ylabel("validation")


def _precision_recall(scores: Scores, figure: Any) -> None:
    axes = figure.subplots()
    commonest = sorted(scores.curves.items(), key=lambda entry: -entry[1].objects)[:20]
    for row, (name, curve) in enumerate(commonest):
        points = curve.recall[curve.is_true_positive], curve.precision[curve.is_true_positive]
        label = legible_name(name[:30], scores.results[0].classes.index(name))
        axes.plot(*points, "-" if row < 10 else "--", label=f" {label} {curve.average_precision():.2f}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)


def _confusion(scores: Scores, figure: Any) -> None:
    """The matrix of at most thirty classes: those with the most mistakes."""
    assert scores.true_class_ids is not None
    classes, guesses = scores.results[0].classes, np.array([found.class_ids[0] for found in scores.results])
    wrong = guesses != scores.true_class_ids
    mistakes = np.bincount(np.concatenate([guesses[wrong], scores.true_class_ids[wrong]]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:30])
    counts = (scores.true_class_ids == shown[:, None]).astype(int) @ (guesses[:, None] == shown).astype(int)
    axes, names = figure.subplots(), [legible_name(classes[row][:30], row) for row in shown]
    axes.imshow(counts, cmap="Blues")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")
    for y, x in np.argwhere(counts):
        axes.text(
            x, y, counts[y, x], ha="center", va="center", size=7, color="w" if counts[y, x] > counts.max() / 2 else "k"
        )


def _samples(scores: Scores) -> Iterator[tuple[ImageSource, Result]]:
    """Twelve images from all over the validation set, with what was found in them at the best threshold."""
    threshold = best_f1_threshold(list(scores.curves.values())) or 1
    for index in np.unique(np.linspace(0, len(scores.samples) - 1, 12).astype(int)):
        found = scores.results[index]
        yield scores.samples[index].source, found[found.scores > threshold] if isinstance(found, Detections) else found
