"""`foveal check`: reading a data set to the last image, and saying what it holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foveal.arrays import ImageArray
from foveal.boxes import box_area
from foveal.caller import verb
from foveal.data.images import decode_image, unread_frames
from foveal.data.read import read, without_empty_splits
from foveal.data.sample import Dataset, Problem, Sample
from foveal.data.table import unreadable
from foveal.data.twins import SIDE, connected_groups, find_twin_pairs, thumbnail
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.parallel import thread_map
from foveal.progress import log, with_progress


@dataclass(frozen=True)
class CheckReport:
    """What `check` found.

    Attributes:
        dataset: The data set, without the images that cannot be decoded.
        shared: Pairs of files that lie in different splits and are near twins, such as copies or neighbouring frames.
        twins: Every group of near twins, in any split.

    Example:
        >>> foveal.check("my-photos").shared
        []
    """

    dataset: Dataset
    shared: list[tuple[str, str]]
    twins: list[list[Sample]] = field(repr=False)

    @property
    def problems(self) -> list[Problem]:
        return self.dataset.problems

    def to_dict(self) -> dict[str, Any]:
        """As `foveal check --json` prints it."""
        data = self.dataset
        return {
            "format": data.format,
            "task": data.task,
            "classes": data.classes,
            "splits": {name: _describe(samples, data.classes) for name, samples in data.splits.items()},
            "shared": self.shared,
            "problems": [problem._asdict() for problem in self.problems],
        }


def check(data: StrPath, *, images: StrPath | None = None) -> CheckReport:
    """Read a data set and decode every image.

    Args:
        data, images: As for `read_dataset`.

    Returns:
        The data set and every problem with it.

    Raises:
        FovealError: Nothing in it can be read, or its format is ambiguous.

    Example:
        >>> report = foveal.check("my-photos")
        >>> report.dataset.classes, report.problems
        (['disc', 'square'], [])
    """
    dataset = read(data, images, trust_sizes=False)
    checked: list[tuple[str, Sample]] = []
    thumbnails = []
    for split, samples in dataset.splits.items():
        dataset.splits[split] = []
        outcomes = with_progress(thread_map(_verify, samples), f"Checking {split}", len(samples))
        for outcome, sample in zip(outcomes, samples, strict=True):
            if isinstance(outcome, Problem):
                dataset.problems.append(outcome)
                continue
            dataset.splits[split].append(sample)
            checked.append((split, sample))
            thumbnails.append(outcome[0])
            dataset.problems += outcome[1]

    pairs = find_twin_pairs(thumbnails)
    shared: dict[str, tuple[str, str]] = {}
    for (first_split, first), (split, sample) in ((checked[one], checked[other]) for one, other in pairs):
        if split != first_split and sample.file not in shared:
            shared[sample.file] = first.file, sample.file
            message = f"is in {split}, and it or a near twin is in {first_split} as {first.file}."
            dataset.problems.append(Problem(sample.file, f"{message} Scores will be too high."))
    twins = [[checked[index][1] for index in group] for group in connected_groups(pairs)]
    return CheckReport(without_empty_splits(dataset), list(shared.values()), twins)


def log_problems(problems: Sequence[Problem]) -> None:
    """Print every problem that cost an image, and the first few others."""
    mild = [problem for problem in problems if not problem.skipped]
    for problem in [*(problem for problem in problems if problem.skipped), *mild[:5]]:
        log(problem)
    if len(mild) > 5:
        log(f"{len(mild) - 5} more problems: {verb('check')} lists them all.")


def _verify(sample: Sample) -> tuple[ImageArray, list[Problem]] | Problem:
    """Decode the image and note its size. Returns its thumbnail and lesser problems, or why it is left out."""
    try:
        pixels, sample.size = decode_image(sample.source, min_size=(SIDE, SIDE))
    except FovealError as error:
        return unreadable(sample.file, error)
    note = unread_frames(sample.file) if sample.pixels is None else None
    return thumbnail(pixels), [Problem(sample.file, note)] if note else []


def _describe(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    counts = np.bincount(np.concatenate([sample.class_ids for sample in samples]), minlength=len(classes))
    facts: dict[str, Any] = {"images": len(samples), "classes": dict(zip(classes, counts.tolist(), strict=True))}
    sides = np.sqrt(box_area(np.concatenate([sample.boxes for sample in samples])))
    if len(sides):
        facts["boxes"] = len(sides)
        facts["background"] = sum(not len(sample.boxes) for sample in samples)
        percentiles = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}
        facts["box_sides"] = {name: round(float(np.percentile(sides, rank)), 1) for name, rank in percentiles.items()}
    return facts
