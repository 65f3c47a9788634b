"""Joining data sets, whose classes are matched by name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foveal.data.classes import loose_name
from foveal.data.sample import Dataset, Sample
from foveal.errors import FovealError


def merge(datasets: Sequence[Dataset], validation: Dataset | None = None) -> Dataset:
    """One data set of all of these. With `validation`, its `val` split or else its `train` split replaces theirs."""
    first, *others = parts = [*datasets, validation] if validation else list(datasets)
    if not others:
        return first
    if odd := next((each for each in others if each.task != first.task), None):
        raise FovealError(f"{first.path} is labelled to {first.task}, and {odd.path} to {odd.task}. Give one kind.")
    classes = list(first.classes)
    class_ids = [list(range(len(classes))), *(_place_classes(each.classes, classes) for each in others)]
    splits: dict[str, list[Sample]] = {}
    for dataset, own_ids in zip(parts, class_ids, strict=True):
        own_splits = dataset.splits
        if dataset is validation:
            splits["val"] = []
            own_splits = {"val": next(own_splits[name] for name in ("val", "train", "test") if name in own_splits)}
        missing = tuple(sorted(set(range(len(classes))) - set(own_ids))) if first.task == "detect" else ()
        renumber = np.array(own_ids, np.int64)
        for name, samples in own_splits.items():
            splits.setdefault(name, []).extend(
                replace(each, class_ids=renumber[each.class_ids], unlabelled_class_ids=missing) for each in samples
            )
    _drop_validated(splits)
    formats = " and ".join(dict.fromkeys(each.format for each in parts))
    problems = [problem for each in parts for problem in each.problems]
    return Dataset(first.path, formats, first.task, classes, splits, None, problems)


def _place_classes(names: Sequence[str], classes: list[str]) -> list[int]:
    """Each name's index in `classes`, which gains those that it lacks. Case and spaces count only if they must."""
    exact = {name: class_id for class_id, name in enumerate(classes)}
    loose = {loose_name(name): class_id for name, class_id in exact.items() if name not in names}
    class_ids = []
    for name in names:
        class_id = exact[name] if name in exact else loose.pop(loose_name(name), len(classes))
        classes += [name] if class_id == len(classes) else []
        class_ids.append(class_id)
    return class_ids


def _drop_validated(splits: dict[str, list[Sample]]) -> None:
    """A file that is validated on is not trained on."""
    validated = {sample.file for sample in splits.get("val", [])}
    if "train" in splits:
        splits["train"] = [sample for sample in splits["train"] if sample.file not in validated]
