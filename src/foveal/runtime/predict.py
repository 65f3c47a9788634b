"""`foveal predict`: a model over images, folders, videos and cameras."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from foveal import distributed
from foveal.arrays import ImageArray
from foveal.card import Conf, SizeLike
from foveal.data.images import encode_image, unread_frames
from foveal.data.sources import Source, SourceLike, expand_sources
from foveal.data.video import Frame, VideoReader
from foveal.data.video_writer import VideoWriter
from foveal.errors import FovealError, UsageError, require_range
from foveal.files import StrPath
from foveal.outputs import OutputFolder
from foveal.progress import log, log_local, with_progress
from foveal.results import Result
from foveal.runtime.draw import draw
from foveal.runtime.load import Backend, load
from foveal.runtime.model import Classes, Model
from foveal.runtime.pipeline import MIN_FOR_THROUGHPUT, Outcome, Pipeline
from foveal.runtime.sinks import output_names
from foveal.weights.resolve import ModelLike


@dataclass(frozen=True)
class Prediction:
    """What was found in one image or frame.

    Attributes:
        source: The file, or the camera's number.
        frame: The frame's number, from 0. An image has none.
        result, error: A file that cannot be read has an `error` and no `result`.
        time: The frame's time in seconds.
        pixels: The frame's RGB pixels. Only `stream` gives them, since a list of them would fill the memory.

    Example:
        >>> (prediction,) = foveal.predict("foveal-n", "absent.jpg")
        >>> prediction.result, str(prediction.error)
        (None, 'absent.jpg: no such file. Check the path.')
    """

    source: str
    frame: int | None
    result: Result | None
    error: FovealError | None = None
    time: float | None = None
    pixels: ImageArray | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal predict --json` prints it."""
        timing = {} if self.time is None else {"time": round(self.time, 4)}
        facts = {"error": str(self.error)} if self.result is None else self.result.to_dict()
        return {"source": self.source, "frame": self.frame, **timing, **facts}


class _Job(NamedTuple):
    source: Source
    output_name: str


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
    save: StrPath | None = None,
    backend: Backend = "auto",
) -> list[Prediction]:
    """Classify or detect in images and videos.

    Args:
        model: A loaded model, or what `load` takes.
        *sources: Images, folders, globs, videos or camera numbers, or lists of them.
        conf, iou, max_detections, size, tile, classes, backend: As for `load`.
        every: Of a video, take only every so many frames.
        save: A folder for drawn images and videos.

    Returns:
        A prediction for each image and frame, in order. A file that cannot be read gets one with an `error`.

    Raises:
        FovealError: The model cannot be loaded, a folder has no images, or an output would replace an input.

    Example:
        >>> [len(each.result) for each in foveal.predict("foveal-n", "photo.jpg", save="drawn")]
        [1]
    """
    loaded = load(
        model, backend=backend, size=size, conf=conf, iou=iou, max_detections=max_detections, tile=tile, classes=classes
    )
    return [replace(each, pixels=None) for each in stream(loaded, *sources, every=every, save=save)]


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
    save: StrPath | None = None,
    backend: Backend = "auto",
) -> Generator[Prediction]:
    """`predict`, one image or frame at a time, using all cores and constant memory.

    Args:
        model, *sources, conf, iou, max_detections, size, tile, classes, every, save, backend: As for `predict`.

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
        raise UsageError("Give an image, a folder, a glob, a video or a camera number.")
    require_range("every", every, 1)
    folder = None if save is None else OutputFolder(Path(save))
    jobs = distributed.shard(distributed.on_rank_zero(lambda: _plan_jobs(sources, folder)))
    loaded = load(
        model, backend=backend, size=size, conf=conf, iou=iou, max_detections=max_detections, tile=tile, classes=classes
    )
    with closing(_run_jobs(loaded.pipeline, jobs, folder, every)) as predictions:
        for prediction in predictions:
            loaded.report_truncation(prediction.result)
            yield prediction
    if folder and folder.files_written:
        log(f"The drawn results are in {folder.path}.")


def _plan_jobs(sources: Sequence[SourceLike], folder: OutputFolder | None) -> list[_Job]:
    expanded = expand_sources(sources)
    names = output_names(expanded, folder) if folder else [""] * len(expanded)
    return list(map(_Job, expanded, names, strict=True))


def _run_jobs(
    pipeline: Pipeline, jobs: Sequence[_Job], folder: OutputFolder | None, every: int
) -> Generator[Prediction]:
    for kind, group in groupby(jobs, lambda job: job.source.kind):
        if kind == "image":
            yield from _predict_images(pipeline, list(group), folder)
        else:
            for job in group:
                yield from _predict_video(pipeline, job, folder, every)


def _predict_images(pipeline: Pipeline, jobs: Sequence[_Job], folder: OutputFolder | None) -> Iterator[Prediction]:
    def sink(job: _Job, outcome: Outcome) -> Prediction:
        if isinstance(outcome.result, FovealError):
            return Prediction(job.source.path, None, None, outcome.result)
        if note := unread_frames(job.source.path):
            log_local(f"{job.source.path}: {note}")
        if folder:
            folder.write(job.output_name, encode_image(draw(outcome.image, outcome.result), job.output_name))
        return Prediction(job.source.path, None, outcome.result)

    throughput = len(jobs) >= MIN_FOR_THROUGHPUT
    predictions = pipeline.map(jobs, source=lambda job: job.source.path, sink=sink, throughput=throughput)
    return with_progress(predictions, "Predicting", len(jobs))


def _predict_video(pipeline: Pipeline, job: _Job, folder: OutputFolder | None, every: int) -> Iterator[Prediction]:
    path, is_camera = job.source.path, job.source.kind == "camera"

    def sink(frame: Frame, outcome: Outcome) -> tuple[Prediction, ImageArray | None]:
        prediction = Prediction(path, frame.number, outcome.unwrap(), time=frame.time, pixels=frame.pixels)
        return prediction, draw(frame.pixels, outcome.unwrap()) if folder else None

    try:
        with VideoReader(int(path) if is_camera else Path(path), every) as video, ExitStack() as saving:
            writer = None
            results = pipeline.map(video, source=lambda frame: frame.pixels, sink=sink, throughput=not is_camera)
            try:
                for prediction, drawn in with_progress(
                    results, "Predicting", video.frame_count and video.frame_count // every
                ):
                    if folder and drawn is not None:
                        if writer is None:
                            temporary = saving.enter_context(folder.atomic_path(job.output_name))
                            writer = saving.enter_context(VideoWriter(temporary.absolute(), video.rate / every))
                        writer.write(drawn, prediction.time)
                    yield prediction
            except KeyboardInterrupt, SystemExit, GeneratorExit:
                if is_camera:  # stopping is how a camera's recording ends, so it is whole
                    saving.close()
                raise
        video.require_whole()
    except FovealError as error:
        yield Prediction(path, None, None, error)
