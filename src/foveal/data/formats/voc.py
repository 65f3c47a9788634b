"""PASCAL VOC: one XML file per image, and optional lists of splits."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from foveal.data.conventions import Convention
from foveal.data.label_table import Box, Entry, LabelTable, declared_size
from foveal.data.listing import Listing
from foveal.data.sample import Problem
from foveal.data.split_names import SPLITS, split_named
from foveal.data.text import LabelError, number, parse_xml, read_text, refusing, tidy
from foveal.data.walk import folder_of, stem, with_suffix

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SplitLists = dict[str, dict[str, list[str | None]]]
"""For each folder that has ImageSets, such as a year of VOCdevkit, the splits of each id."""


def recognises(start: str) -> bool:
    is_labelme = "<pt>" in start and "<bndbox" not in start
    return bool(re.search(r"<annotation[\s>/]", start, re.IGNORECASE)) and not is_labelme


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("VOC")
    table.begin(Convention(folder_of(files[0])))
    lists, pairs = _read_split_lists(listing, table), listing.index.pair_files(files)
    taken = {image for image in pairs.values() if isinstance(image, str)}
    annotated = set()
    for file in files:
        year = next((folder for folder in lists if file.startswith(folder + os.sep)), "")
        annotated.add((year, image_id := tidy(stem(file))))
        splits = lists[year].get(image_id, []) if year else [None]
        if not splits:
            table.problems.append(Problem(file, "is in no list of ImageSets, so it is left out."))
            continue
        try:
            root = parse_xml(read_text(file))
            if root.tag.lower() != "annotation":
                raise LabelError(f"holds <{root.tag[:40]}>, not VOC's <annotation>")
            image = listing.index.or_declared(pairs[file], root.findtext("filename"), file, taken)
            boxes = [_box(element) for element in root.iter("object")]
        except LabelError as error:
            table.skip(file, error)
            continue
        size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
        for split in splits:
            table.add(Entry(image, file, split, size), boxes)
    listed = {(year, image_id) for year in lists for image_id in lists[year]} if len(files) > 1 else set()
    for year, image_id in sorted(listed - annotated):
        table.problems.append(Problem(year, f"ImageSets lists {image_id}, which has no XML file.", skipped=True))
    return table


def _box(element: Element) -> Box:
    name, corners = tidy(element.findtext("name") or ""), element.find("bndbox")
    if not name or corners is None:
        raise LabelError("an <object> lacks its <name> or <bndbox>. Add it")
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes")
    return Box(name, [number(corners.findtext(corner), f"<{corner}>") for corner in _CORNERS], difficult)


def _read_split_lists(listing: Listing, table: LabelTable) -> _SplitLists:
    found: _SplitLists = defaultdict(dict)
    marker = f"{os.sep}ImageSets"
    files = [file for file in with_suffix(listing.other_files, ".txt") if marker + os.sep in file]
    table.also_read += files  # the others list the same images by class
    for file in sorted(files, key=lambda file: stem(file).lower() == "trainval"):
        year, _, folder = folder_of(file).rpartition(marker)
        split = stem(file).lower()
        if folder.lower() not in ("", f"{os.sep}main") or split not in (*SPLITS, "valid", "validation", "trainval"):
            continue
        with refusing(file):
            names = {tidy(line).replace("\\", "/").rpartition("/")[2] for line in read_text(file).splitlines()} - {""}
        for name in sorted(stem(name) if name.lower().endswith((".jpg", ".png", ".xml")) else name for name in names):
            if split != "trainval" or name not in found[year]:
                found[year].setdefault(name, []).append(split_named(split))
    if found:
        table.decisions.append("Splits come from the lists in ImageSets.")
    return dict(sorted(found.items(), reverse=True))
