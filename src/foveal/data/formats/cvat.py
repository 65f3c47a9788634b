"""CVAT's own XML, for images or for a video's frames."""

import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from foveal.data.formats.annotated import Annotated, add_files
from foveal.data.label_table import Box, Entry, LabelTable, declared_size
from foveal.data.listing import Listing
from foveal.data.shapes import Corners, around_ellipse, around_polygon, around_rectangle
from foveal.data.split_names import split_named
from foveal.data.text import MEGABYTE, LabelError, number, parse_xml, read_text, refusing, tidy

LIMIT = 256 * MEGABYTE


def recognises(start: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", start) and re.search(r"<(version|meta|image|track)[\s>]", start))


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table, labels = LabelTable("CVAT"), []
    images: dict[str, list[Annotated]] = {}
    for file in files:
        with refusing(file):
            root = parse_xml(read_text(file, LIMIT))
            images[file] = _read_images(root.findall("image") or _frames(root), file, listing, table)
        labels += [tidy(label.findtext("name") or "") for label in root.iterfind("meta/*/labels/label")]
    add_files(images, listing, table, units="pixels")
    used = {*table.names, *(entry.class_name for entry in table.entries if entry.class_name)}
    table.classes = [name for name in dict.fromkeys([*labels, *sorted(used)]) if name in used]
    return table


def _frames(root: Element) -> list[Element]:
    """A video's tracks as images with shapes. CVAT names a frame's file by its number."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise LabelError("holds the tracks of several videos. Export it as `CVAT for images`")
    frames: defaultdict[int, Element] = defaultdict(lambda: Element("image"))
    for track in root.iterfind("track"):
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                frames[int(number(shape.get("frame"), "a shape's frame"))].append(shape)
    for frame, element in frames.items():
        element.set("name", f"frame_{frame:06}")
    return [frames[frame] for frame in sorted(frames)]


def _read_images(elements: Sequence[Element], file: str, listing: Listing, table: LabelTable) -> list[Annotated]:
    # A project's export keeps each subset's images in a folder of its name.
    names = [f"{each.get('subset', '')}/{each.get('name', '')}".lstrip("/") for each in elements]
    paths, images = table.keep_paired(listing.index.pair_names(names, file), file), []
    for element, name in zip(elements, names, strict=True):
        if name not in paths:
            continue
        split = split_named(element.get("subset", "")) or listing.split_of(file)
        image = Annotated(Entry(paths[name], file, split, declared_size(element.get("width"), element.get("height"))))
        try:
            for shape in element:
                if not (label := tidy(shape.get("label", ""))):
                    raise LabelError(f"a <{shape.tag}> has no label. Add it")
                if shape.tag == "tag":
                    image.tags.append(label)
                elif corners := _corners(shape):
                    image.boxes.append(Box(label, corners))
                else:
                    image.unread.append(shape.tag)
            images.append(image)
        except LabelError as error:
            table.skip(file, f"in {name}, {error}")
    return images


def _corners(shape: Element) -> Corners | None:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name), f"`{name}` of a <{shape.tag}>") for name in names]

    angle = number(shape.get("rotation", "0"), "a rotation")
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
            return (
                around_rectangle((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, angle) if angle else (x1, y1, x2, y2)
            )
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, radius_x, radius_y, angle)
        case "mask":
            left, top, width, height = values("left", "top", "width", "height")
            return left, top, left + width, top + height
        case "polygon":
            return around_polygon([number(word, "a point") for word in re.split("[,;]", shape.get("points", ""))])
    return None
