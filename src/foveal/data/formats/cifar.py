"""CIFAR-10 and CIFAR-100 in their binary version, unpacked or as the archive."""

import os
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from foveal.data.listing import Listing
from foveal.data.sample import Dataset, Sample, class_sample
from foveal.data.text import MEGABYTE
from foveal.errors import FovealError, first_line

LIMIT = 1024 * MEGABYTE
_PARTS = re.compile(r"(data_batch_\d|test_batch|train|test)\.bin|batches\.meta\.txt|fine_label_names\.txt")
_PIXELS = 3 * 32 * 32


def recognise(listing: Listing) -> list[str]:
    parts = [file for file in listing.other_files if _PARTS.fullmatch(os.path.basename(file))]
    if any(file.endswith(".bin") for file in parts):
        return parts
    archives = [file for file in listing.other_files if re.search(r"cifar-10+-binary\.tar(\.gz)?$", file)]
    return [] if listing.own_images else archives


def read(files: Sequence[str], path: Path) -> Dataset:
    try:
        parts = dict(_contents(files))
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise FovealError(f"{path}: cannot be unpacked ({first_line(error)}). Download it again.") from error
    lists = [data for name, data in parts.items() if name.endswith(".txt")]
    if len(lists) != 1:
        raise FovealError(
            f"{path}: not one CIFAR set with its class names. Give one binary version, not the Python one."
        )
    classes = lists[0].decode(errors="replace").split()
    splits: dict[str, list[Sample]] = {"train": [], "test": []}
    for name in sorted(name for name in parts if name.endswith(".bin")):
        labels = 1 if "batch" in os.path.basename(name) else 2  # CIFAR-100 has a coarse label first
        values = np.frombuffer(parts[name], np.uint8)
        if len(values) % (labels + _PIXELS) or (values[labels - 1 :: labels + _PIXELS] >= len(classes)).any():
            raise FovealError(f"{name}: truncated or damaged. Download it again.")
        records = values.reshape(-1, labels + _PIXELS)
        pixels = records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        class_ids = records[:, labels - 1, None].astype(np.int64)
        splits["test" if os.path.basename(name).startswith("test") else "train"] += [
            class_sample(f"{name}#{row}", label, pixels[row]) for row, label in enumerate(class_ids)
        ]
    return Dataset(path, "CIFAR", "classify", classes, splits)


def _contents(files: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for file in files:
        if _PARTS.fullmatch(os.path.basename(file)):
            yield file, Path(file).read_bytes()
            continue
        with tarfile.open(file) as archive:
            for member in archive:
                if member.offset_data + member.size > LIMIT:
                    raise FovealError(f"{file}: unpacks to more than {LIMIT // MEGABYTE} MB, so it is not CIFAR.")
                if member.isfile() and _PARTS.fullmatch(os.path.basename(member.name)):
                    content = archive.extractfile(member)
                    assert content is not None
                    yield f"{file}/{member.name}", content.read()
