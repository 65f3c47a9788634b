"""Telling what each of a data set's files is, from its name and its first lines."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType

from foveal.data.formats import (
    coco,
    csv_boxes,
    csv_classes,
    cvat,
    foreign,
    imagefolder,
    kitti,
    label_studio,
    labelme,
    voc,
    yolo,
)
from foveal.data.formats.csv_table import find_table
from foveal.data.formats.yolo_config import CONFIG_SUFFIXES, is_config, is_name_list
from foveal.data.listing import Listing
from foveal.data.text import LabelError, read_text
from foveal.data.walk import folder_of

READERS: dict[str, ModuleType] = {
    "VOC": voc,
    "CVAT": cvat,
    "labelme": labelme,
    "Label Studio": label_studio,
    "COCO": coco,
    "imagefolder": imagefolder,
    "YOLO": yolo,
    "KITTI": kitti,
    "CSV": csv_boxes,
    "CSV of classes": csv_classes,
}
"""Each has `recognises`, and `read` for the files that it recognises."""
_BY_SUFFIX = {
    ".xml": ("CVAT", "VOC"),
    ".json": ("labelme", "Label Studio", "COCO"),
    ".jsonl": ("imagefolder",),
    ".txt": ("YOLO", "KITTI"),
    **dict.fromkeys([".csv", ".tsv"], ("CSV", "CSV of classes")),
    **dict.fromkeys([".ndjson", ".manifest", ".odgt", ".lst", ".list", ".idl", ".dat", ".ann", ".label"], ()),
}
_FILE_PER_IMAGE = ("VOC", "labelme", "YOLO", "KITTI")
_CLUTTER = re.compile(
    r"(?:readme|licen[cs]e|copying|citation|changelog|requirements|sample_?submission).*"
    r"|thumbs\.db|desktop\.ini|notes\.json|labelmap\.txt|label_config\.xml"
    r"|.*\.(?:md|rst|cache|py|ipynb|sh|bat|xmp|aae|pt|pth|onnx|safetensors)",
    re.IGNORECASE | re.DOTALL,
)
_SAMPLED_FILES = 8
_EMPTY, _CONFIG = "empty", "configuration"


@dataclass
class Survey:
    """A data set's files, other than images.

    Attributes:
        readable: The label files of each format that foveal reads.
        foreign: For each other file of labels, what it is and how to convert it.
    """

    readable: dict[str, list[str]] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)


def is_clutter(file: str) -> bool:
    return bool(_CLUTTER.fullmatch(os.path.basename(file)))


def survey(files: Sequence[str], listing: Listing) -> Survey:
    groups: defaultdict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for file in files:
        groups[folder_of(file), file[file.rfind(".") :].lower(), listing.index.has_namesake(file)].append(file)
    kinds: dict[str, str | None] = {}
    for (_, suffix, is_named_after_image), group in groups.items():
        if is_named_after_image and not is_clutter(suffix) and suffix not in CONFIG_SUFFIXES:
            kinds |= _identify_together(group, listing)
        else:
            kinds |= {file: _identify(file, listing) for file in group}

    found, empty_files, configs = Survey(), list[str](), list[str]()
    for file in files:
        if (kind := kinds[file]) in READERS:
            found.readable.setdefault(kind, []).append(file)
        elif kind in (_EMPTY, _CONFIG):
            (configs if kind == _CONFIG else empty_files).append(file)
        elif kind:
            found.foreign[file] = kind
    rows_of_numbers = found.readable.get("YOLO", [])
    if 0 < 2 * len(rows_of_numbers) <= len(listing.own_images) and not any(
        map(listing.index.has_namesake, rows_of_numbers)
    ):
        found.foreign |= dict.fromkeys(found.readable.pop("YOLO"), foreign.UNKNOWN)  # a table, not a file per image
    if "YOLO" in found.readable or (configs and found.readable.keys() <= {"CSV of classes"}):
        found.readable.setdefault("YOLO", []).extend(configs)
    for name in found.readable.keys() & {"YOLO", "KITTI"}:
        found.readable[name] += [file for file in empty_files if listing.index.has_namesake(file)]
    return found


def _identify_together(group: Sequence[str], listing: Listing) -> dict[str, str | None]:
    """Files of one folder and suffix that are named after images. Those that are broken go with the rest."""
    sample = group[:: 1 + len(group) // _SAMPLED_FILES]
    kinds = {file: _identify(file, listing) for file in sample}
    if len(agreed := set(kinds.values()) - {_EMPTY}) == 1 and agreed <= set(_FILE_PER_IMAGE):
        return {file: None if is_name_list(file) else next(iter(agreed)) for file in group}
    kinds = {file: kinds[file] if file in kinds else _identify(file, listing) for file in group}
    usual, count = (Counter(kind for kind in kinds.values() if kind != _EMPTY).most_common(1) or [(None, 0)])[0]
    per_image = Counter(kind for kind in kinds.values() if kind in _FILE_PER_IMAGE).most_common(1)
    usual = per_image[0][0] if per_image and per_image[0][1] >= count else usual or foreign.UNKNOWN
    is_broken = (None, foreign.UNKNOWN, *([_EMPTY] if usual in _FILE_PER_IMAGE else []))
    return {
        file: usual if kind in is_broken and not is_clutter(file) and not is_name_list(file) else kind
        for file, kind in kinds.items()
    }


def _identify(file: str, listing: Listing) -> str | None:
    """A format's name, the description of a foreign one, or None for a file that holds no labels."""
    suffix = os.path.splitext(file)[1].lower()
    if suffix not in (*_BY_SUFFIX, *CONFIG_SUFFIXES) or is_name_list(file):
        return foreign.by_suffix(file)
    if is_clutter(file) and suffix != ".json":
        return None
    try:
        start = read_text(file, only_start=True)
    except LabelError as error:
        return str(error)
    if not start.strip():
        return _EMPTY if suffix == ".txt" else None
    if suffix in CONFIG_SUFFIXES and is_config(start):
        return _CONFIG
    if description := foreign.by_signature(start):
        return description
    content = find_table(file, start, listing.index) if suffix in (".csv", ".tsv") else start
    for name in _BY_SUFFIX.get(suffix, ()) if content else ():
        if READERS[name].recognises(content):
            return name
    return foreign.UNKNOWN if foreign.names_images(start, listing.index) and not is_clutter(file) else None
