"""What a run's folder gets beside the model: metrics, curves and drawn samples."""

import csv
import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from foveal import files, plots
from foveal.data.images import read_image
from foveal.evaluation.scores import Scores
from foveal.evaluation.voc import best_threshold
from foveal.results import Detections
from foveal.runtime.draw import draw

METRICS = {"top1": "top-1", "top5": "top-5", "voc07": "VOC07 mAP", "voc": "VOC mAP", "ap50": "AP50", "ap": "AP"}
FILES = ("metrics.csv", "curves.png", "confusion.png", "precision-recall.png", "samples.jpg")
Row = dict[str, Any]
_CELL = 400


def describe(row: Row) -> str:
    figures = "".join(
        f", {label} {row[name]:.3f}" for name, label in {"loss": "loss", **METRICS}.items() if row.get(name) is not None
    )
    return f"Epoch {row['epoch']:g} at {row['seconds']:.0f} s{figures}"


def save_metrics(out: Path, history: Sequence[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in history for name in row}))
    writer.writeheader()
    writer.writerows(history)
    files.write(out / "metrics.csv", text.getvalue().encode())


def save_figures(out: Path, history: Sequence[Row], scores: Scores) -> None:
    """Draw the run's curves, and what the best model made of the validation images."""
    files.write(out / "curves.png", plots.render(partial(_curves, history), (9, 3.4)))
    if scores.truths is None:
        files.write(out / "precision-recall.png", plots.render(partial(_precision_recall, scores), (7.5, 4.6)))
    else:
        files.write(out / "confusion.png", plots.render(partial(_confusion, scores), (8, 7.5)))
    with files.replacing(out / "samples.jpg") as temporary:
        _samples(scores).save(temporary, quality=90)


def _curves(history: Sequence[Row], figure: Any) -> None:
    left, right = figure.subplots(1, 2)
    for axes, names in [(left, {"loss": "training loss"}), (right, METRICS)]:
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
        points = curve.recall[curve.right], curve.precision[curve.right]
        axes.plot(*points, "-" if row < 10 else "--", label=f" {name[:30]} {curve.all_points():.2f}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)


def _confusion(scores: Scores, figure: Any) -> None:
    """The matrix of at most thirty classes: those with the most mistakes."""
    assert scores.truths is not None
    classes, guesses = scores.results[0].classes, np.array([found.class_ids[0] for found in scores.results])
    wrong = guesses != scores.truths
    mistakes = np.bincount(np.concatenate([guesses[wrong], scores.truths[wrong]]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:30])
    counts = (scores.truths == shown[:, None]).astype(int) @ (guesses[:, None] == shown).astype(int)
    axes, names = figure.subplots(), [classes[row][:30] for row in shown]
    axes.imshow(counts, cmap="Blues")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")
    for y, x in np.argwhere(counts):
        axes.text(
            x, y, counts[y, x], ha="center", va="center", size=7, color="w" if counts[y, x] > counts.max() / 2 else "k"
        )


def _samples(scores: Scores) -> Image.Image:
    rows = np.unique(np.linspace(0, len(scores.samples) - 1, 12).astype(int))
    sheet = Image.new("RGB", (_CELL * min(4, len(rows)), _CELL * -(-len(rows) // 4)), "white")
    threshold = best_threshold(list(scores.curves.values())) or 1
    for place, row in enumerate(rows):
        (pixels, size), found = read_image(scores.samples[row].source, (_CELL, _CELL)), scores.results[row]
        image = ImageOps.contain(Image.fromarray(pixels), (_CELL - 8, _CELL - 8))
        if isinstance(found, Detections):
            found = Detections(found.scores, found.class_ids, found.classes, found.boxes * image.width / size[0])
            found = found[found.scores > threshold]
        sheet.paste(Image.fromarray(draw(image, found)), (place % 4 * _CELL + 4, place // 4 * _CELL + 4))
    return sheet
