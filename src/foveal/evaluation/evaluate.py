"""`foveal eval`."""

import os
from dataclasses import replace
from pathlib import Path

from foveal import distributed
from foveal.caller import option, verb
from foveal.card import Card, Conf, SizeLike
from foveal.data.read import read
from foveal.data.sample import Dataset, Sample
from foveal.data.split_names import split_named
from foveal.data.splits import SET_ASIDE_KEY, find_set_aside
from foveal.errors import FovealError, UsageError
from foveal.evaluation.report import write_report
from foveal.evaluation.result_files import ResultFiles
from foveal.evaluation.scores import Scores, at_thresholds, score_model, thresholds_by_data_class
from foveal.evaluation.suspects import find_suspects
from foveal.files import StrPath
from foveal.progress import log
from foveal.runtime.load import Backend, Placement, load, open_model
from foveal.runtime.model import Model
from foveal.weights.resolve import ModelLike, is_module, resolve


def evaluate(
    model: ModelLike | Model,
    data: StrPath,
    *,
    split: str | None = None,
    images: StrPath | None = None,
    size: SizeLike | None = None,
    tile: int | None = None,
    conf: Conf | None = None,
    iou: float | None = None,
    backend: Backend = "auto",
    device: str = "auto",
    threads: int | None = None,
    save: StrPath | None = None,
    report: StrPath | None = None,
) -> Scores:
    """Score a model on a data set. Their classes are matched by name.

    Args:
        model: A loaded model, or what `load` takes. A module's outputs are the data's classes, in their order.
        data, images: As for `read_dataset`.
        split: By default `val`; without one, `test`; without that, the images that the model's training set aside,
            or else all of them.
        conf: The thresholds at which precision and recall are given. By default, those that the model predicts with.
        size, tile, iou, backend, device, threads: As for `load`.
        save: A folder for the detections, as COCO JSON and as VOC's text files.
        report: An HTML page to write, with curves, errors, the worst photos and suspect labels.

    Returns:
        Top-1 and top-5 accuracy, or VOC and COCO AP, overall and by class, with each class's precision and recall.

    Raises:
        FovealError: The data cannot be read, lacks the split, or shares no class with the model.

    Example:
        >>> foveal.evaluate("run", "my-photos", split="val").metrics["ap50"] > 0.5
        True
    """
    dataset = None
    name = Path(model).name if isinstance(model, str | os.PathLike) else "The model"
    if is_module(model):  # its outputs have no names of their own, and converting it would take longer than scoring
        dataset = read(data, images, trust_sizes=False)
        placement = Placement("torch" if backend == "auto" else backend, device, threads)
        loaded = open_model(resolve(model), placement, size, dataset.classes).with_options(tile=tile, iou=iou)
    else:
        loaded = load(model, backend=backend, device=device, threads=threads, size=size, tile=tile, iou=iou)
    if loaded.card.task == "classify":  # it always answers, unless it is told how sure to be
        loaded = loaded.with_options(conf=0)
    loaded = loaded.with_options(conf=conf)
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{report}: a report's name ends in .html.")
    if save is not None and loaded.card.task != "detect":
        raise UsageError(f"{option('save')} writes detections. For a classifier's answers, use {verb('predict')}.")
    dataset = dataset or read(data, images, trust_sizes=False)
    split, samples = _choose_split(dataset, split, loaded.card)
    result_files = None if save is None else ResultFiles(Path(save), dataset, split)
    thresholds = thresholds_by_data_class(dataset.classes, loaded.card, loaded.decoding)
    lowest = min([loaded.decoding.scoring_conf, *thresholds.values()])
    scores = at_thresholds(score_model(loaded.with_options(conf=lowest).pipeline, dataset, samples), thresholds)
    scores = replace(scores, split=split, problems=dataset.problems + scores.problems)
    scores.suspects = find_suspects(scores.samples, scores.results, scores.true_class_ids, scores.per_class)
    if report is not None and distributed.rank() == 0:
        write_report(Path(report), f"{name} on {dataset.name}", scores, loaded.card)
        log(f"The report is {report}.")
    if result_files and distributed.rank() == 0:
        result_files.write(scores, loaded.decoding.voc_shift)
    return scores


def _choose_split(dataset: Dataset, wanted: str | None, card: Card) -> tuple[str, list[Sample]]:
    splits = dataset.splits
    if "train" in splits and "val" not in splits and (set_aside := find_set_aside(splits["train"], card)):
        splits = {**splits, "val": set_aside}
        if wanted is None and "test" not in splits:
            log(f"The data names no splits, so the {len(set_aside)} images that training set aside are scored.")
    if wanted is None:
        name = next((name for name in ("val", "test") if name in dataset.splits), "val" if "val" in splits else "train")
        if name == "train" and SET_ASIDE_KEY not in card.training and card.training.get("data") == dataset.name:
            log("The model does not say which of these images it was trained on, so the scores may be too high.")
        return name, splits[name]
    named = split_named(wanted)
    if named is None or named not in splits or wanted.lower() == "trainval":
        raise FovealError(f"{dataset.path}: has no split {wanted!r}. Choose from: {', '.join(splits)}.")
    return named, splits[named]
