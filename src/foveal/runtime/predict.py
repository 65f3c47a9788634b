"""`foveal predict`: a model over images, folders, videos, cameras and streams."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from foveal import distributed
from foveal.caller import option
from foveal.card import Conf, SizeLike
from foveal.data.sources import SourceLike, expand_sources
from foveal.errors import UsageError, require_range
from foveal.files import StrPath
from foveal.outputs import OutputFolder
from foveal.progress import log
from foveal.runtime.load import Backend, load
from foveal.runtime.model import Classes, Model
from foveal.runtime.predictor import Job, Prediction, Predictor
from foveal.runtime.sinks import output_names
from foveal.weights.resolve import ModelLike


def predict(
    model: ModelLike | Model,
    *sources: SourceLike,
    conf: Conf | None = None,
    iou: float | None = None,
    max_detections: int | None = None,
    size: SizeLike | None = None,
    tile: int | None = None,
    classes: Classes | None = None,
    every: int = 1,
    track: bool = False,
    save: StrPath | None = None,
    backend: Backend = "auto",
    device: str = "auto",
    threads: int | None = None,
) -> list[Prediction]:
    """Classify or detect in images and videos.

    Args:
        model: A loaded model, or what `load` takes.
        *sources: Images, folders, globs, videos, streams' URLs or camera numbers, or lists of them.
        conf, iou, max_detections, size, tile, classes, backend, device, threads: As for `load`.
        every: Of a video, take only every so many frames.
        track: Give each object an id that it keeps through a video, or through a folder of frames.
        save: A folder for drawn images and videos.

    Returns:
        A prediction for each image and frame, in order. A file that cannot be read gets one with an `error`.

    Raises:
        FovealError: The model cannot be loaded, a folder has no images, or an output would replace an input.

    Example:
        >>> [len(each.result) for each in foveal.predict("foveal-n", "photo.jpg", save="drawn")]
        [1]
    """
    predictions = stream(
        model,
        *sources,
        conf=conf,
        iou=iou,
        max_detections=max_detections,
        size=size,
        tile=tile,
        classes=classes,
        every=every,
        track=track,
        save=save,
        backend=backend,
        device=device,
        threads=threads,
    )
    return [replace(each, pixels=None) for each in predictions]


def stream(
    model: ModelLike | Model,
    *sources: SourceLike,
    conf: Conf | None = None,
    iou: float | None = None,
    max_detections: int | None = None,
    size: SizeLike | None = None,
    tile: int | None = None,
    classes: Classes | None = None,
    every: int = 1,
    track: bool = False,
    save: StrPath | None = None,
    backend: Backend = "auto",
    device: str = "auto",
    threads: int | None = None,
) -> Generator[Prediction]:
    """`predict`, one image or frame at a time, using all cores and constant memory.

    Args:
        model, *sources, conf, iou, max_detections, size, tile, classes, every, track, save, backend, device, threads:
            As for `predict`.

    Yields:
        A prediction for each image and frame, in order. A video is only saved if it is read to its end.

    Raises:
        FovealError: As for `predict`.

    Example:
        >>> for prediction in foveal.stream("foveal-n", "photo.jpg"):
        ...     print(prediction.source, *prediction.result.labels)
        photo.jpg cat
    """
    if not sources:
        raise UsageError("Give an image, a folder, a glob, a video, a URL or a camera number.")
    require_range("every", every, 1)
    folder = None if save is None else OutputFolder(Path(save))
    jobs = distributed.shard(distributed.on_rank_zero(lambda: _plan_jobs(sources, folder)))
    loaded = load(
        model,
        backend=backend,
        device=device,
        threads=threads,
        size=size,
        conf=conf,
        iou=iou,
        max_detections=max_detections,
        tile=tile,
        classes=classes,
    )
    if track and (loaded.card.task != "detect" or distributed.world_size() > 1):
        raise UsageError(f"{option('track')} needs a detector, and one process.")
    with closing(Predictor(loaded, folder, every, track).run(jobs)) as predictions:
        for prediction in predictions:
            loaded.report_truncation(prediction.result)
            yield prediction
    if folder and folder.files_written:
        log(f"The drawn results are in {folder.path}.")


def _plan_jobs(sources: Sequence[SourceLike], folder: OutputFolder | None) -> list[Job]:
    expanded = expand_sources(sources)
    names = output_names(expanded, folder) if folder else [""] * len(expanded)
    return list(map(Job, expanded, names, strict=True))
