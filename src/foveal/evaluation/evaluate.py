"""`foveal eval`."""

from dataclasses import replace
from pathlib import Path

from foveal import parallel
from foveal.card import SizeLike
from foveal.data.listing import split_named
from foveal.data.read import read
from foveal.data.sample import Dataset
from foveal.errors import FovealError, UsageError
from foveal.evaluation.result_files import save_results
from foveal.evaluation.scores import Scores, score
from foveal.files import StrPath
from foveal.runtime.model import Backend, Model, load


def evaluate(
    model: StrPath | Model,
    data: StrPath,
    *,
    split: str | None = None,
    images: StrPath | None = None,
    size: SizeLike | None = None,
    tile: int | None = None,
    iou: float | None = None,
    backend: Backend = "auto",
    save: StrPath | None = None,
) -> Scores:
    """Score a model on a data set. Their classes are matched by name.

    Args:
        split: By default `val`; without one, `test`; without that, `train`.
        images: The images' folder, if they lie apart from the labels.
        save: A folder for the detections, as COCO JSON and as VOC's text files.
    """
    loaded = load(model, backend=backend, size=size, tile=tile, iou=iou)
    if save is not None and loaded.card.task != "detect":
        raise UsageError("--save writes detections. For a classifier's answers, use `foveal predict --json`.")
    dataset = read(data, images, trust_sizes=False)
    name = choose_split(dataset, split)
    scores = score(loaded.tuned(conf=loaded.decoding.scoring_conf), dataset, dataset.splits[name])
    scores = replace(scores, split=name, problems=dataset.problems + scores.problems)
    if save is not None and parallel.rank() == 0:
        save_results(scores, dataset, Path(save), loaded.decoding.voc_shift)
    return scores


def choose_split(dataset: Dataset, wanted: str | None) -> str:
    if wanted is None:
        return next(name for name in ("val", "test", "train") if name in dataset.splits)
    if (name := split_named(wanted)) is None or name not in dataset.splits or wanted.lower() == "trainval":
        raise FovealError(f"{dataset.path}: has no split {wanted!r}. Choose from: {', '.join(dataset.splits)}.")
    return name
