"""PASCAL VOC: one XML file per image, and optional lists of splits."""

import os
from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from foveal.caller import option
from foveal.data.listing import SPLITS, Finder, Listing, split_named, stem, with_suffix
from foveal.data.sample import Problem
from foveal.data.table import Entry, Table
from foveal.data.text import LabelError, number, read_text, tidy
from foveal.errors import FovealError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognise(listing: Listing) -> list[str]:
    files = with_suffix(listing.files, ".xml")
    for file in files:
        try:
            if _parse(file) is not None:
                return files
        except LabelError:
            return files  # reading will name the fault
    return []


def read(files: Sequence[str], listing: Listing) -> Table:
    table, finder, lists = Table("VOC"), Finder(listing.images), _split_lists(listing)
    annotated = set()
    for file in files:
        year = next((folder for folder in lists if file.startswith(folder + os.sep)), "")
        annotated.add((year, stem(file)))
        splits = lists[year].get(stem(file), []) if year else [listing.split_of(os.path.dirname(file))]
        if not splits:
            table.problems.append(Problem(file, "is in no list of ImageSets, so it is left out."))
            continue
        with table.skipping(file):
            if (root := _parse(file)) is None:
                continue
            image = _image(file, tidy(root.findtext("filename") or ""), finder)
            objects = [_object(element) for element in root.findall("object")]
            sides = [(root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")]
            size = (int(sides[0]), int(sides[1])) if all(side.isdecimal() and side != "0" for side in sides) else None
            for split in splits:
                table.add(Entry(image, file, split, size), objects)
    if len(files) > 1:
        listed = {(year, name) for year in lists for name in lists[year]}
        for year, name in sorted(listed - annotated):
            table.problems.append(Problem(year, f"ImageSets lists {name}, which has no XML file.", skipped=True))
        if not lists:
            table.note_unlabelled(listing.images)
    return table


def _image(file: str, declared: str, finder: Finder) -> str:
    """The image named like the XML file. `<filename>` is often stale, so it only breaks ties and fills in."""
    named_alike = stem(declared) == stem(file)
    image = finder.find(os.path.basename(declared) if named_alike else stem(file), file) or finder.find(declared, file)
    if image is None:
        raise LabelError(
            f"its image is not found. Put it beside the labels, or name its folder with {option('images')}"
        )
    return image


def _parse(file: str) -> ElementTree.Element | None:
    """The annotation in a file, or None if it is XML of another kind."""
    text = read_text(file)
    if "<!ENTITY" in text:
        raise LabelError("declares XML entities, which can exhaust memory. Remove its DOCTYPE")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise LabelError(f"not valid XML ({error}). Correct it") from error
    return root if root.tag.lower() == "annotation" else None


def _object(element: ElementTree.Element) -> tuple[str, list[float], bool]:
    name, box = tidy(element.findtext("name") or ""), element.find("bndbox")
    if not name or box is None:
        raise LabelError("an <object> lacks its <name> or <bndbox>. Add it")
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes")
    return name, [number(box.findtext(corner), f"<{corner}>") for corner in _CORNERS], difficult


def _split_lists(listing: Listing) -> dict[str, dict[str, list[str | None]]]:
    """For each folder that has ImageSets, such as a year of VOCdevkit, the splits of each id."""
    found: defaultdict[str, dict[str, list[str | None]]] = defaultdict(dict)
    lists = [
        file for file in with_suffix(listing.files, ".txt") if stem(file).lower() in (*SPLITS, "valid", "trainval")
    ]
    for file in sorted(lists, key=lambda file: stem(file).lower() == "trainval"):
        year, marker, folder = os.path.dirname(file).rpartition(f"{os.sep}ImageSets")
        if not marker or folder.lower() not in ("", f"{os.sep}main"):
            continue
        try:
            names = {line.strip() for line in read_text(file).splitlines()} - {""}
        except LabelError as error:
            raise FovealError(f"{file}: {error}.") from error
        for name in sorted(stem(name) if name.lower().endswith((".jpg", ".png", ".xml")) else name for name in names):
            if stem(file).lower() != "trainval" or name not in found[year]:
                found[year].setdefault(name, []).append(split_named(stem(file)))
    return dict(sorted(found.items(), reverse=True))
