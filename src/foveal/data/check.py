"""`foveal check`: reading a data set to the last image, and saying what it holds."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foveal import boxes as geometry
from foveal.data.images import read_image
from foveal.data.read import read, without_empty_splits
from foveal.data.sample import Dataset, Problem, Sample
from foveal.data.table import unreadable
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.parallel import ordered_map
from foveal.progress import say, track


@dataclass(frozen=True)
class Report:
    """A data set whose every image decodes, and the images that two of its splits share."""

    dataset: Dataset
    shared: list[tuple[str, str]]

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


def check(data: StrPath, *, images: StrPath | None = None) -> Report:
    """Read a data set and decode every image. The arguments are `read_dataset`'s."""
    dataset = read(data, images, trust_sizes=False)
    first_seen: dict[bytes, tuple[str, str]] = {}
    shared = []
    for split, samples in dataset.splits.items():
        dataset.splits[split] = []
        digests = track(ordered_map(_verify, samples), f"Checking {split}", len(samples))
        for digest, sample in zip(digests, samples, strict=True):
            if isinstance(digest, Problem):
                dataset.problems.append(digest)
                continue
            dataset.splits[split].append(sample)
            other_split, other = first_seen.setdefault(digest, (split, sample.file))
            if other_split != split:
                shared.append((other, sample.file))
                message = f"is in {split}, and also in {other_split} as {other}. Scores will be too high."
                dataset.problems.append(Problem(sample.file, message))
    return Report(without_empty_splits(dataset), shared)


def announce(problems: Sequence[Problem]) -> None:
    """Print every problem that cost an image, and the first few others."""
    mild = [problem for problem in problems if not problem.skipped]
    for problem in [*(problem for problem in problems if problem.skipped), *mild[:5]]:
        say(problem)
    if len(mild) > 5:
        say(f"{len(mild) - 5} more problems: `foveal check` lists them all.")


def _verify(sample: Sample) -> bytes | Problem:
    """Decode the image, note its size, and return a digest of its content."""
    try:
        _, sample.size = read_image(sample.source, (1, 1))
    except FovealError as error:
        return unreadable(sample.file, error)
    return hashlib.sha256(sample.path.read_bytes() if sample.pixels is None else sample.pixels.tobytes()).digest()


def _describe(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    counts = np.bincount(np.concatenate([sample.class_ids for sample in samples]), minlength=len(classes))
    facts: dict[str, Any] = {"images": len(samples), "classes": dict(zip(classes, counts.tolist(), strict=True))}
    sides = np.sqrt(geometry.area(np.concatenate([sample.boxes for sample in samples])))
    if len(sides):
        facts["boxes"] = len(sides)
        facts["background"] = sum(not len(sample.boxes) for sample in samples)
        facts["box_sides"] = dict(
            zip(
                ("min", "p10", "median", "p90", "max"),
                np.percentile(sides, [0, 10, 50, 90, 100]).round(1).tolist(),
                strict=True,
            )
        )
    return facts
