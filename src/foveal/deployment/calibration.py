"""The user's photos for INT8: those to calibrate on, and those to measure the loss on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.arrays import ImageArray
from foveal.caller import verb
from foveal.card import Card
from foveal.data.classes import match_classes
from foveal.data.images import ImageSource
from foveal.data.read import read
from foveal.data.sample import Dataset, Sample
from foveal.data.sources import image_paths
from foveal.data.splits import find_set_aside
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.parallel import thread_map
from foveal.progress import log
from foveal.runtime.preprocess import decode_for, preprocess

MAX_CALIBRATION_IMAGES, MAX_VALIDATION_IMAGES = 128, 1000


class CalibrationData(NamedTuple):
    """Network inputs to calibrate on, and images to validate on. With labels, those are `samples` of a `dataset`."""

    inputs: list[ImageArray]
    validation_images: list[ImageSource]
    dataset: Dataset | None = None
    samples: Sequence[Sample] = ()


def read_calibration_data(data: StrPath, images: StrPath | None, card: Card) -> CalibrationData:
    """Calibrate on `train` and validate on `val`, if the data has them. `test` is used only if it is the only split."""
    try:
        dataset = read(data, images, trust_sizes=False)
    except FovealError as error:
        photos: list[ImageSource] = list(image_paths([images or data]))
        if not (inputs := _network_inputs(photos, card)):
            raise
        log(f"No labels are used, so INT8 is measured by its agreement with f32. ({error})")
        return CalibrationData(inputs, _subsample(photos, MAX_VALIDATION_IMAGES))
    calibration = next(dataset.splits[name] for name in ("train", "val", "test") if name in dataset.splits)
    validation = dataset.splits.get("val") or find_set_aside(calibration, card) or calibration
    samples = _subsample(validation, MAX_VALIDATION_IMAGES)
    if not (inputs := _network_inputs([sample.source for sample in calibration], card)):
        raise FovealError(f"{data}: none of its images can be decoded. {verb('check')} says why.")
    photos = [sample.source for sample in samples]
    if dataset.task == card.task and match_classes(dataset.classes, card):
        return CalibrationData(inputs, photos, dataset, samples)
    log("The labels are not the model's classes, so INT8 is measured by its agreement with f32.")
    return CalibrationData(inputs, photos)


def _subsample[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of the items, drawn by a fixed seed."""
    chosen = np.random.default_rng(0).permutation(len(items))[:count]
    return [items[index] for index in np.sort(chosen)]


def _network_inputs(photos: Sequence[ImageSource], card: Card) -> list[ImageArray]:
    def network_input(photo: ImageSource) -> ImageArray | None:
        try:
            pixels, size = decode_for(photo, card.preprocessing)
        except FovealError as error:
            log(error)
            return None
        return preprocess(pixels, card.preprocessing, size)

    inputs = thread_map(network_input, _subsample(photos, MAX_CALIBRATION_IMAGES))
    return [pixels for pixels in inputs if pixels is not None]
