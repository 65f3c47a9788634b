"""`foveal check`: reading a data set to the last image, and showing what it holds."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from foveal import machine
from foveal.data.images import encode_image
from foveal.data.read import read
from foveal.data.sample import Dataset, Sample
from foveal.data.verify import CheckReport, verify
from foveal.files import StrPath
from foveal.outputs import OutputFolder
from foveal.progress import log
from foveal.results import Classification, Detections, Result
from foveal.runtime.draw import contact_sheet

SHEET_IMAGES = 16


def check(
    data: StrPath, *, images: StrPath | None = None, save: StrPath | None = None, threads: int | None = None
) -> CheckReport:
    """Read a data set and decode every image.

    Args:
        data, images: As for `read_dataset`.
        save: A folder for a sheet of each split's samples, with their labels drawn.
        threads: How many to use. By default, one for each core.

    Returns:
        The data set and every problem with it.

    Raises:
        FovealError: Nothing in it can be read, or it can be read in two ways.

    Example:
        >>> report = foveal.check("my-photos")
        >>> report.dataset.classes, report.problems
        (['disc', 'square'], [])
    """
    with machine.using_threads(threads):
        report = verify(read(data, images, trust_sizes=False))
    if save is not None:
        folder, dataset = OutputFolder(Path(save)), report.dataset
        sheets = {f"samples-{split}.jpg": samples for split, samples in dataset.splits.items()}
        folder.require_writable(list(sheets), "save")
        for name, samples in sheets.items():
            entries = [(sample.source, _as_result(sample, dataset)) for sample in _varied(samples)]
            folder.write(name, encode_image(contact_sheet(entries, report.levels or "image"), name))
        log(f"The drawn samples are in {folder.path}.")
    return report


def _varied(samples: Sequence[Sample]) -> list[Sample]:
    """A few random samples. The classes, and the background, take turns."""
    by_class = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(samples)).tolist():
        for class_id in set(samples[index].class_ids.tolist()) or {-1}:
            by_class[class_id].append(samples[index])
    turns = chain.from_iterable(zip_longest(*(own[:SHEET_IMAGES] for own in by_class.values())))
    return list(islice(dict.fromkeys(filter(None, turns)), SHEET_IMAGES))


def _as_result(sample: Sample, dataset: Dataset) -> Result:
    no_scores = np.full(len(sample.class_ids), np.nan)
    if dataset.task == "classify":
        return Classification(no_scores, sample.class_ids, dataset.classes)
    return Detections(no_scores, sample.class_ids, dataset.classes, sample.boxes)[~sample.crowd]
