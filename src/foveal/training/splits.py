"""The images that a run learns from and validates on."""

import hashlib
from typing import Literal, NamedTuple

from foveal.caller import option
from foveal.card import Card
from foveal.data.depth import ValueRange
from foveal.data.read import is_half_labelled, without_empty_splits
from foveal.data.sample import Dataset, Sample
from foveal.data.splits import SET_ASIDE_KEY, find_set_aside, set_aside
from foveal.data.verify import CheckReport
from foveal.errors import FovealError
from foveal.progress import log

Unlabelled = Literal["background", "skip"]


class Splits(NamedTuple):
    """`is_automatic` says that the validation images were set aside by foveal, rather than named by the data."""

    dataset: Dataset
    train: list[Sample]
    val: list[Sample]
    is_automatic: bool
    levels: ValueRange | None = None

    def digest(self) -> str:
        """A digest of names and labels that survives moving the data's folder."""
        digest = hashlib.sha256(ascii(self.dataset.classes).encode())
        for sample in [*self.train, *self.val]:
            digest.update(ascii(sample.path.name).encode() + sample.class_ids.tobytes() + sample.boxes.tobytes())
        return digest.hexdigest()


def settle_unlabelled(dataset: Dataset, choice: Unlabelled | None) -> Dataset:
    """Images without a label file teach that they show nothing, so many of them need the user's word."""
    if choice is None and is_half_labelled(dataset):
        flags = [sample.has_labels for samples in dataset.splits.values() for sample in samples]
        raise FovealError(
            f"{dataset.path}: {flags.count(False)} of {len(flags)} images have no label file. If they show no objects, "
            f"add {option('unlabelled', 'background')}. If they lack labels, add {option('unlabelled', 'skip')}."
        )
    if choice == "skip":
        dataset.splits = {name: [each for each in own if each.has_labels] for name, own in dataset.splits.items()}
    return without_empty_splits(dataset)


def _cover_classes(
    train: list[Sample], val: list[Sample], report: CheckReport, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Where only some of the joined data sets have a `val` split, the others give a tenth if they bring new classes."""
    unscored = set.intersection(*map(set, {sample.unlabelled_class_ids for sample in val}))
    others = [sample for sample in train if not unscored <= set(sample.unlabelled_class_ids)]
    aside = set(set_aside(others, report.twins, seed) if others else [])
    return [sample for sample in train if sample not in aside], val + [sample for sample in others if sample in aside]


def choose_splits(report: CheckReport, seed: int, resumed: Card | None = None) -> Splits:
    """Without a `val` split, a tenth of each class is set aside. `test` is never used.

    Args:
        resumed: The card of the run that is resumed, which keeps the images that it set aside.
    """
    dataset, splits = report.dataset, report.dataset.splits
    if dataset.task == "classify" and len(dataset.classes) < 2:
        raise FovealError(f"{dataset.path}: has the one class {dataset.classes[0]!r}. Add labels, or another class.")
    if "train" in splits and "val" in splits:
        return Splits(dataset, *_cover_classes(splits["train"], splits["val"], report, seed), False, report.levels)
    if "train" not in splits and "test" in splits:
        raise FovealError(f"{dataset.path}: has no train split, only {' and '.join(splits)}. Name one `train`.")
    samples = splits.get("train") or splits["val"]
    if resumed and SET_ASIDE_KEY in resumed.training:
        val = find_set_aside(samples, resumed)
    else:
        # A run in format 1 does not list its images. It set them aside without regard to twins.
        val = set_aside(samples, [] if resumed else report.twins, seed)
    if not val or len(val) == len(samples):
        log("There are too few different images to set any aside, so the scores are those of the training images.")
        return Splits(dataset, samples, samples, True, report.levels)
    aside = set(val)
    return Splits(dataset, [sample for sample in samples if sample not in aside], val, True, report.levels)
