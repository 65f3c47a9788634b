"""`foveal label`: a model's predictions as a data set to correct."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foveal import files
from foveal.arrays import ImageArray
from foveal.caller import option, verb
from foveal.card import Conf, SizeLike
from foveal.data.images import decode_values, encode_image, image_size, read_header
from foveal.data.sample import Problem, unreadable
from foveal.data.sources import Source, SourceLike, expand_sources
from foveal.data.video import VideoReader
from foveal.errors import FovealError, UsageError, first_line, require_range
from foveal.files import StrPath
from foveal.labelling.writers import LabelFormat, Labelled, Writer, choose_writer, csv_text
from foveal.outputs import OutputFolder
from foveal.progress import with_progress
from foveal.results import Detections, Result
from foveal.runtime.decode import LEFT_OUT
from foveal.runtime.load import Backend, load
from foveal.runtime.model import Classes, Model
from foveal.runtime.pipeline import Outcome
from foveal.weights.resolve import ModelLike

REVIEW_FILE = "review.csv"
_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png")
"""Every labelling tool opens these."""


@dataclass(frozen=True)
class LabelResult:
    """A model-labelled data set. It stands for its folder wherever data is asked for.

    Attributes:
        images: For each image, the least certain first: its `image` below the folder, its `source` and `frame`,
            its number of `objects`, and its `uncertainty` from 0 to 1.
        problems: The files that could not be read.

    Example:
        >>> labelled = foveal.label("run", "my-photos/val", out="to-correct")
        >>> labelled.images[0]["uncertainty"] >= labelled.images[-1]["uncertainty"]
        True
    """

    out: Path
    format: str
    images: list[dict[str, Any]] = field(repr=False)
    problems: list[Problem]

    def __fspath__(self) -> str:
        return str(self.out)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal label --json` prints it."""
        problems = [problem._asdict() for problem in self.problems]
        return {"out": str(self.out), "format": self.format, "images": self.images, "problems": problems}


class _Item(NamedTuple):
    """An image file or a video's frame, and the name that it gets, without a suffix."""

    source: str
    name: str
    frame: int | None = None
    pixels: ImageArray | None = None


def label(
    model: ModelLike | Model,
    *sources: SourceLike,
    out: StrPath,
    format: LabelFormat | None = None,
    conf: Conf | None = None,
    size: SizeLike | None = None,
    tile: int | None = None,
    classes: Classes | None = None,
    every: int | None = None,
    backend: Backend = "auto",
    device: str = "auto",
    threads: int | None = None,
) -> LabelResult:
    """Write a model's predictions, with copies of the images, as a data set that labelling tools import.

    Args:
        model: A loaded model, or what `load` takes.
        *sources: Images, folders, globs or videos, or lists of them.
        out: A folder that is new or empty, so that no corrected label is ever replaced.
        format: `yolo`, `coco` or `voc` for a detector, `folders` or `csv` for a classifier, and `cvat` or
            `label-studio` for either. By default, the first that suits.
        conf, size, tile, classes, backend, device, threads: As for `load`.
        every: Of a video, take every so many frames. By default, one a second.

    Returns:
        The images, the least certain first. `review.csv` in the folder lists them too.

    Raises:
        FovealError: The folder holds files, or no source can be read.

    Example:
        >>> labelled = foveal.label("run", "my-photos/val", out="to-correct", format="coco")
        >>> foveal.read_dataset(labelled).classes
        ['disc', 'square']
    """
    require_range("every", every, 1)
    expanded = expand_sources(sources)
    if not expanded or any(source.kind not in ("image", "video") for source in expanded):
        raise UsageError("Give images, folders, globs or video files. Record a camera or a stream first.")
    loaded = load(
        model, backend=backend, device=device, threads=threads, size=size, conf=conf, tile=tile, classes=classes
    )
    thresholds = np.array(loaded.decoding.thresholds(loaded.classes))
    names = [name for name, threshold in zip(loaded.classes, thresholds, strict=True) if threshold != LEFT_OUT]
    format, writer = choose_writer(format, loaded.card.task, names)
    problems: list[Problem] = []
    with _new_folder(Path(out)) as folder:
        labelled = _label_items(loaded, _items(expanded, every, problems), writer, folder, problems)
        if not labelled:
            raise FovealError(f"Nothing could be labelled. {problems[0]}")
        labelled.sort(key=lambda each: -each.uncertainty)
        for name, text in writer.files(labelled, names, Path(out).absolute().name):
            files.write(folder / name, text.encode(errors="replace"))
        rows = [each.to_dict() for each in labelled]
        OutputFolder(folder).write(
            REVIEW_FILE, csv_text([list(rows[0]), *(row.values() for row in rows)]).encode(errors="replace")
        )
    return LabelResult(Path(out), format, rows, problems)


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder whose files move to `path` if the block succeeds."""
    if os.path.lexists(path) and not (path.is_dir() and not any(path.glob("[!.]*"))):
        raise FovealError(
            f"{path}: already holds files, and corrected labels are never replaced. "
            f"Choose a new {option('out')}; {verb('train')} takes several data sets."
        )
    is_new, staging = not path.exists(), path / f".partial-{os.urandom(6).hex()}"
    try:
        staging.mkdir(parents=True)
        yield staging
        for entry in list(staging.iterdir()):
            entry.rename(path / entry.name)
    except OSError as error:
        raise FovealError(f"{path}: cannot be written ({first_line(error)}). Choose another place.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new and path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _items(sources: Sequence[Source], every: int | None, problems: list[Problem]) -> Iterator[_Item]:
    """Each with a name of its own, even where case and suffixes do not count."""
    next_numbers: dict[str, int] = {}

    def unique(wanted: str) -> str:
        name = wanted
        while name.casefold() in next_numbers:
            next_numbers[wanted.casefold()] += 1
            name = f"{wanted}-{next_numbers[wanted.casefold()]}"
        next_numbers[name.casefold()] = 1
        return name

    for source in dict.fromkeys(sources):
        stem = "".join(each if each.isprintable() and each != "\\" else "_" for each in Path(source.name).stem)
        stem = stem.strip(". ") or "image"
        if source.kind == "image":
            yield _Item(source.path, unique(stem))
            continue
        try:
            with VideoReader(Path(source.path)) as video:
                video.every = every or max(1, round(video.rate))
                yield from (
                    _Item(source.path, unique(f"{stem}_{each.number:06}"), each.number, each.pixels) for each in video
                )
            video.require_whole()
        except FovealError as error:
            problems.append(Problem(source.path, str(error).removeprefix(f"{source.path}: "), skipped=True))


def _label_items(
    model: Model, items: Iterator[_Item], writer: Writer, folder: Path, problems: list[Problem]
) -> list[Labelled]:
    thresholds = np.array(model.decoding.thresholds(model.classes), np.float32)
    # Detections somewhat under their thresholds are not labels, but they show doubt.
    lowered = {name: float(conf) / 2 for name, conf in zip(model.classes, thresholds, strict=True) if conf != LEFT_OUT}

    def sink(item: _Item, outcome: Outcome) -> Labelled | Problem:
        if isinstance(found := outcome.result, FovealError):
            return unreadable(item.source, found)
        uncertainty = _uncertainty(found, thresholds)
        if isinstance(found, Detections):
            found = found[found.scores > thresholds[found.class_ids]]
            model.report_truncation(found if len(found) >= model.decoding.limit else None)
        content, suffix, size = _image_file(item)
        name = f"{writer.image_folder(found)}/{item.name}{suffix}"
        files.write(folder / name, content)
        return Labelled(name, size, found, uncertainty, item.source, item.frame)

    pipeline = model.with_options(conf=lowered).pipeline
    outcomes = pipeline.map(items, source=lambda item: item.source if item.pixels is None else item.pixels, sink=sink)
    labelled = []
    for outcome in with_progress(outcomes, "Labelling", None):
        if isinstance(outcome, Problem):
            problems.append(outcome)
        else:
            labelled.append(outcome)
    return labelled


def _uncertainty(found: Result, thresholds: np.ndarray) -> float:
    """How close a classifier's best two answers are, or how close a detector's scores are to their thresholds."""
    if not isinstance(found, Detections):
        return round(float(1 - found.scores[0] + found.scores[1:2].sum()), 4)
    limits = thresholds[found.class_ids]
    distances = np.where(
        found.scores > limits, (found.scores - limits) / (1 - limits + 1e-6), 2 - 2 * found.scores / (limits + 1e-6)
    )
    return round(float(1 - np.prod(1 - (1 - distances.clip(0, 1)) ** 2 / 2)), 4)


def _image_file(item: _Item) -> tuple[bytes | memoryview, str, tuple[int, int]]:
    """The content, suffix and size of the image's copy. Tools disagree on EXIF rotation, so a copy has none."""
    if item.pixels is not None:
        return encode_image(item.pixels, "frame.jpg"), ".jpg", image_size(item.pixels)
    (size, orientation), suffix = read_header(item.source), Path(item.source).suffix.lower()
    if orientation != 1 or suffix not in _COPIED_SUFFIXES:
        values, _ = decode_values(item.source, None)
        if values.dtype == np.uint8:
            return encode_image(np.asarray(values, np.uint8), "copy.jpg"), ".jpg", size
    return Path(item.source).read_bytes(), suffix, size
