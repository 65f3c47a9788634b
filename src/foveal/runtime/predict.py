"""`foveal predict`: a model over images, folders, videos and cameras."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from foveal import parallel
from foveal.card import SizeLike
from foveal.data import video
from foveal.data.images import Pixels
from foveal.data.sources import Input, expand
from foveal.errors import FovealError, UsageError
from foveal.files import StrPath
from foveal.progress import track
from foveal.results import Result
from foveal.runtime import saving
from foveal.runtime.draw import draw
from foveal.runtime.model import MANY, Backend, Model, Seen, load

_Job = tuple[Input, Path | None]


@dataclass(frozen=True)
class Prediction:
    """What was found in one image or frame. A file that cannot be read has an `error` and no `result`."""

    source: str
    frame: int | None
    result: Result | None
    error: FovealError | None = None

    def to_dict(self) -> dict[str, Any]:
        """As `foveal predict --json` prints it."""
        facts = {"error": str(self.error)} if self.result is None else self.result.to_dict()
        return {"source": self.source, "frame": self.frame, **facts}


def predict(model: StrPath | Model, *sources: StrPath | int, **options: Any) -> list[Prediction]:
    """All of `stream`'s predictions, as a list."""
    return list(stream(model, *sources, **options))


def stream(
    model: StrPath | Model,
    *sources: StrPath | int,
    conf: float | None = None,
    iou: float | None = None,
    size: SizeLike | None = None,
    tile: int | None = None,
    save: StrPath | None = None,
    backend: Backend = "auto",
) -> Iterator[Prediction]:
    """Yield a prediction per image or frame, in order, using all cores and constant memory.

    Under torchrun, each process yields its share of the files. The other options are `load`'s.

    Args:
        sources: Images, folders, globs, videos or camera numbers.
        save: A folder for drawn images and videos.
    """
    if not sources:
        raise UsageError("Give an image, a folder, a glob, a video or a camera number.")
    jobs = parallel.shard(parallel.from_first(lambda: _plan(sources, save)))
    loaded = load(model, backend=backend, size=size, conf=conf, iou=iou, tile=tile)
    for kind, run in groupby(jobs, lambda job: job[0].kind):
        if kind == "image":
            yield from _images(loaded, list(run))
        else:
            for job in run:
                yield from _frames(loaded, *job)


def _plan(sources: Sequence[StrPath | int], save: StrPath | None) -> list[_Job]:
    inputs = expand(sources)
    if save is None:
        return [(item, None) for item in inputs]
    paths = saving.destinations(inputs, Path(save))
    saving.mark_if_inside(Path(save), sources)
    return list(zip(inputs, paths, strict=True))


def _images(model: Model, jobs: Sequence[_Job]) -> Iterator[Prediction]:
    def finish(job: _Job, seen: Seen) -> Prediction:
        (item, out), found = job, seen.found
        if isinstance(found, FovealError):
            return Prediction(item.source, None, None, found)
        if out:
            saving.save_image(draw(seen.image, found), out)
        return Prediction(item.source, None, found)

    return track(model.stream(jobs, lambda job: job[0].source, finish, many=len(jobs) >= MANY), "Predicting", len(jobs))


def _frames(model: Model, item: Input, out: Path | None) -> Iterator[Prediction]:
    def finish(frame: Pixels, seen: Seen) -> tuple[Result, Pixels | None]:
        return seen.result(), draw(frame, seen.result()) if out else None

    try:
        frames = video.Video(int(item.source) if item.kind == "camera" else Path(item.source))
        with video.writing(out, frames.rate) if out else nullcontext() as write:
            done = model.stream(frames, lambda frame: frame, finish, many=item.kind == "video")
            for number, (found, drawn) in enumerate(track(done, "Predicting", frames.count)):
                if write and drawn is not None:
                    write(drawn)
                yield Prediction(item.source, number, found)
        frames.require_whole()
    except FovealError as error:
        yield Prediction(item.source, None, None, error)
