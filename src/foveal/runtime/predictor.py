"""Running a model over each kind of source, and saving what is drawn."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby, starmap
from pathlib import Path
from typing import Any, NamedTuple

from foveal.arrays import ImageArray
from foveal.data.images import ImageSource, decode_image, encode_image, unread_frames
from foveal.data.live import LiveReader, without_secrets
from foveal.data.sources import Source
from foveal.data.video import Frame, VideoReader
from foveal.data.video_writer import VideoWriter
from foveal.errors import FovealError
from foveal.outputs import OutputFolder
from foveal.parallel import thread_map
from foveal.progress import log_local, with_progress
from foveal.results import Detections, Result
from foveal.runtime.draw import draw
from foveal.runtime.model import Model
from foveal.runtime.pipeline import MIN_FOR_THROUGHPUT, Outcome
from foveal.runtime.tracking import Tracker, for_tracking

_USUAL_RATE = 30
"""Frames a second, for images that are tracked."""


@dataclass(frozen=True)
class Prediction:
    """What was found in one image or frame.

    Attributes:
        source: The file, the camera's number, or the URL without its password and query.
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


class Job(NamedTuple):
    source: Source
    output_name: str


class Predictor:
    """Takes jobs to predictions. Tracking needs the results in order, so drawing then follows in a stage of its own."""

    def __init__(self, model: Model, folder: OutputFolder | None, every: int, track: bool) -> None:
        self._model, self._folder, self._every, self._track = model, folder, every, track
        self._pipeline = (for_tracking(model) if track else model).pipeline

    def run(self, jobs: Sequence[Job]) -> Generator[Prediction]:
        """When tracking, the images of one folder are a video's frames."""

        def sequence_of(job: Job) -> tuple[str, str]:
            return job.source.kind, os.path.dirname(job.source.path) if self._track else ""

        for (kind, _), group in groupby(jobs, sequence_of):
            if kind == "image":
                yield from self._images(list(group))
            else:
                for job in group:
                    yield from self._video(job)

    def _images(self, jobs: Sequence[Job]) -> Iterator[Prediction]:
        def sink(job: Job, outcome: Outcome) -> Prediction:
            if isinstance(outcome.result, FovealError):
                return Prediction(job.source.path, None, None, outcome.result)
            if note := unread_frames(job.source.path):
                log_local(f"{job.source.path}: {note}")
            if self._folder:
                drawn = draw(
                    decode_image(outcome.image, levels=self._model.card.preprocessing.levels)[0], outcome.result
                )
                self._folder.write(job.output_name, encode_image(drawn, job.output_name))
            return Prediction(job.source.path, None, outcome.result)

        predictions = self._map(jobs, lambda job: job.source.path, sink, _USUAL_RATE, len(jobs) >= MIN_FOR_THROUGHPUT)
        return with_progress(predictions, "Predicting", len(jobs))

    def _video(self, job: Job) -> Iterator[Prediction]:
        path, kind, folder = job.source.path, job.source.kind, self._folder
        name = without_secrets(path) if kind == "url" else path

        def sink(frame: Frame, outcome: Outcome) -> tuple[Prediction, ImageArray | None]:
            prediction = Prediction(name, frame.number, outcome.unwrap(), time=frame.time, pixels=frame.pixels)
            return prediction, draw(frame.pixels, outcome.unwrap()) if folder else None

        try:
            with self._open(job.source) as video, ExitStack() as saving:
                is_live, writer = isinstance(video, LiveReader) and not video.frame_count, None
                rate, count = video.rate / self._every, video.frame_count and video.frame_count // self._every
                results = self._map(video, lambda frame: frame.pixels, sink, float(rate), throughput=not is_live)
                try:
                    for prediction, drawn in with_progress(results, "Predicting", count):
                        if folder and drawn is not None:
                            if writer is None:
                                temporary = saving.enter_context(folder.atomic_path(job.output_name))
                                writer = saving.enter_context(VideoWriter(temporary.absolute(), rate))
                            writer.write(drawn, prediction.time)
                        yield prediction
                except KeyboardInterrupt, SystemExit, GeneratorExit:
                    if is_live:  # stopping is how a recording ends, so it is whole
                        saving.close()
                    raise
            video.require_whole()
        except FovealError as error:
            yield Prediction(name, None, None, error)

    def _open(self, source: Source) -> VideoReader | LiveReader:
        if source.kind == "video":
            return VideoReader(Path(source.path), self._every)
        return LiveReader(int(source.path) if source.kind == "camera" else source.path, self._every)

    def _map[Item, Done](
        self,
        items: Iterable[Item],
        source: Callable[[Item], ImageSource],
        sink: Callable[[Item, Outcome], Done],
        frame_rate: float,
        throughput: bool,
    ) -> Iterator[Done]:
        if not self._track:
            return self._pipeline.map(items, source=source, sink=sink, throughput=throughput)
        tracker = Tracker(self._model, frame_rate)
        tracked = (
            (
                item,
                outcome._replace(result=tracker(outcome.result)) if isinstance(outcome.result, Detections) else outcome,
            )
            for item, outcome in self._pipeline.map(
                items, source=source, sink=lambda *pair: pair, throughput=throughput
            )
        )
        threads = self._pipeline.threads
        return thread_map(lambda pair: sink(*pair), tracked, threads=threads) if throughput else starmap(sink, tracked)
