"""Setting validation images aside, and finding them again."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from foveal.card import Card
from foveal.data.sample import Sample

SET_ASIDE_KEY = "set_aside"
"""Where a card's `training` lists the images that were set aside, as checksums."""
FRACTION, MAX_IMAGES = 0.1, 2000


def set_aside(samples: Sequence[Sample], twins: Iterable[Sequence[Sample]], seed: int) -> list[Sample]:
    """A tenth of each class, to validate on. An image counts for its rarest class, and `twins` stay on one side."""
    counts = np.bincount(np.concatenate([sample.class_ids for sample in samples]))

    def rarest_class(group: Sequence[Sample]) -> int:
        class_ids = (class_id for sample in group for class_id in sample.class_ids.tolist())
        return min(class_ids, key=counts.__getitem__, default=-1)

    fraction = min(FRACTION, MAX_IMAGES / len(samples))
    groups = _inseparable_groups({sample: rarest_class([sample]) for sample in samples}, twins, fraction)
    by_class = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(groups)).tolist():
        by_class[rarest_class(groups[index])].append(groups[index])

    validation: set[Sample] = set()
    for class_groups in (each for each in by_class.values() if len(each) > 1):
        wanted = math.ceil(fraction * sum(map(len, class_groups)))
        chosen: list[Sample] = []
        for group in class_groups:
            if len(chosen) < wanted and len(chosen) + len(group) <= 1.5 * wanted:
                chosen += group
        smallest = min(class_groups, key=len)
        validation.update(chosen or smallest)
    return [sample for sample in samples if sample in validation]


def _inseparable_groups(
    class_of: Mapping[Sample, int], twins: Iterable[Sequence[Sample]], fraction: float
) -> list[list[Sample]]:
    """Every sample in a group, which is the sample alone unless it has twins.

    Where most of a class looks alike, as from one video or a fixed camera, some of it still has to be set aside.
    So that group is cut into runs of consecutive files, with each file's exact copies in its run.
    """
    class_sizes = Counter(class_of.values())
    keys: dict[Sample, object] = {}
    for number, whole_group in enumerate(twins):
        group = [sample for sample in whole_group if sample in class_of]
        shares = Counter(class_of[sample] for sample in group)
        if all(2 * share <= class_sizes[class_id] + 1 for class_id, share in shares.items()):
            keys |= dict.fromkeys(group, number)
            continue
        places, runs = Counter[int](), dict[bytes, object]()
        for sample in group:
            class_id = class_of[sample]
            run = places[class_id] // math.ceil(fraction * class_sizes[class_id])
            content = sample.path.read_bytes() if sample.pixels is None else sample.pixels.tobytes()
            keys[sample] = runs.setdefault(hashlib.sha256(content).digest(), (number, class_id, run))
            places[class_id] += 1
    groups = defaultdict(list)
    for sample in class_of:
        groups[keys.get(sample, sample)].append(sample)
    return list(groups.values())


def describe_set_aside(samples: Iterable[Sample]) -> str:
    """What a card keeps of these samples. It reveals no file name."""
    return " ".join(sorted(map(_checksum, samples)))


def find_set_aside(samples: Sequence[Sample], card: Card) -> list[Sample]:
    """Those of the samples that the model's training set aside."""
    checksums = set(str(card.training.get(SET_ASIDE_KEY, "")).split())
    return [sample for sample in samples if _checksum(sample) in checksums] if checksums else []


def _checksum(sample: Sample) -> str:
    """Of the image's name and first bytes, so it survives moving the data and correcting its labels."""
    digest = hashlib.sha256(ascii(sample.path.name).encode())
    with suppress(OSError), sample.path.open("rb") as file:
        digest.update(file.read(2**16))
    return digest.hexdigest()[:12]
