"""Decoding every image of a data set, to find those that are damaged and those that are near twins."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foveal.arrays import ImageArray, IntArray
from foveal.boxes import box_area
from foveal.caller import verb
from foveal.data.depth import ValueRange, fit_levels, value_range
from foveal.data.images import decode_image, decode_values, unread_frames
from foveal.data.read import without_empty_splits
from foveal.data.sample import Dataset, Problem, Sample, unreadable
from foveal.data.twins import SIDE, connected_groups, find_twin_pairs, thumbnail
from foveal.errors import FovealError
from foveal.parallel import thread_map
from foveal.progress import log, with_progress


@dataclass(frozen=True)
class CheckReport:
    """What `check` found.

    Attributes:
        dataset: The data set, without the images that cannot be decoded.
        shared: Pairs of files that lie in different splits and are near twins, such as copies or neighbouring frames.
        twins: Every group of near twins, in any split.
        levels: If any image has more than 8 bits, the values that training shows as black and white.

    Example:
        >>> foveal.check("my-photos").shared
        []
    """

    dataset: Dataset
    shared: list[tuple[str, str]]
    twins: list[list[Sample]] = field(repr=False)
    levels: ValueRange | None = None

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
            "decisions": data.decisions,
            "splits": {name: _describe(samples, data.classes) for name, samples in data.splits.items()},
            "shared": self.shared,
            "problems": [problem._asdict() for problem in self.problems],
        }


class _Decoded(NamedTuple):
    """A deep image has a `value_range`, and gets its thumbnail once all of those are known."""

    thumbnail: ImageArray | None
    value_range: ValueRange | None
    note: str | None


def verify(dataset: Dataset) -> CheckReport:
    """Give each sample its size, and take those that cannot be decoded out of the data set."""
    checked: list[tuple[str, Sample]] = []
    decoded: list[_Decoded] = []
    for split, samples in dataset.splits.items():
        dataset.splits[split] = []
        outcomes = with_progress(thread_map(_decode, samples), f"Checking {split}", len(samples))
        for outcome, sample in zip(outcomes, samples, strict=True):
            if isinstance(outcome, Problem):
                dataset.problems.append(outcome)
                continue
            dataset.splits[split].append(sample)
            checked.append((split, sample))
            decoded.append(outcome)
            dataset.problems += [Problem(sample.file, outcome.note)] if outcome.note else []

    ranges = [(split, each.value_range) for (split, _), each in zip(checked, decoded, strict=True) if each.value_range]
    levels = None
    if ranges:
        levels = fit_levels([own for split, own in ranges if split != "test"] or [own for _, own in ranges])
        black, white = levels
        dataset.decisions.append(f"{len(ranges)} images have more than 8 bits: {black:g} is black and {white:g} white.")
    deep = [sample for (_, sample), each in zip(checked, decoded, strict=True) if each.thumbnail is None]
    late = thread_map(lambda sample: thumbnail(decode_image(sample.source, levels=levels or "image")[0]), deep)
    thumbnails = [next(late) if each.thumbnail is None else each.thumbnail for each in decoded]

    pairs = find_twin_pairs(thumbnails)
    shared: dict[str, tuple[str, str]] = {}
    for (first_split, first), (split, sample) in ((checked[one], checked[other]) for one, other in pairs):
        if split != first_split and sample.file not in shared:
            shared[sample.file] = first.file, sample.file
            message = f"is in {split}, and it or a near twin is in {first_split} as {first.file}."
            dataset.problems.append(Problem(sample.file, f"{message} Scores will be too high."))
    twins = [[checked[index][1] for index in group] for group in connected_groups(pairs)]
    return CheckReport(without_empty_splits(dataset), list(shared.values()), twins, levels)


def log_problems(problems: Sequence[Problem]) -> None:
    """Print every problem that cost an image, and the first few others."""
    mild = [problem for problem in problems if not problem.skipped]
    for problem in [*(problem for problem in problems if problem.skipped), *mild[:5]]:
        log(problem)
    if len(mild) > 5:
        log(f"{len(mild) - 5} more problems: {verb('check')} lists them all.")


def _decode(sample: Sample) -> _Decoded | Problem:
    try:
        values, sample.size = decode_values(sample.source, min_size=(SIDE, SIDE))
    except FovealError as error:
        return unreadable(sample.file, error)
    note = unread_frames(sample.file) if sample.pixels is None else None
    if values.dtype == np.uint8:
        return _Decoded(thumbnail(np.asarray(values, np.uint8)), None, note)
    return _Decoded(None, value_range(values), note)


def _counted_classes(sample: Sample) -> IntArray:
    return sample.class_ids[~sample.crowd] if len(sample.crowd) else sample.class_ids


def _describe(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    counts = np.bincount(np.concatenate([_counted_classes(sample) for sample in samples]), minlength=len(classes))
    facts: dict[str, Any] = {"images": len(samples), "classes": dict(zip(classes, counts.tolist(), strict=True))}
    sides = np.sqrt(box_area(np.concatenate([sample.boxes[~sample.crowd] for sample in samples])))
    if len(sides):
        facts["boxes"] = len(sides)
        facts["background"] = sum(not len(sample.boxes) for sample in samples)
        percentiles = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}
        facts["box_sides"] = {name: round(float(np.percentile(sides, rank)), 1) for name, rank in percentiles.items()}
    return facts
