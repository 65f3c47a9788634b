"""What the formats of labelling tools share: an image may have shapes, tags, or shapes that have no box."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from foveal.data.conventions import Convention
from foveal.data.label_table import Box, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.sample import Problem


@dataclass(slots=True)
class Annotated:
    """`tags` are classes of the whole image. `unread` names its kinds of shape that have no box, such as points."""

    entry: Entry
    boxes: list[Box] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def add_files(
    images: Mapping[str, Sequence[Annotated]],
    listing: Listing,
    table: LabelTable,
    units: Literal["pixels", "fractions"],
) -> None:
    """Add the images of each label file that is to be read."""
    splits = {file: listing.split_of(file) for file in images}
    chosen = table.choose_files({file: {image.entry.file for image in own} for file, own in images.items()}, splits)
    decide_task([image for file in chosen for image in images[file]], table)
    for file in chosen:
        table.begin(Convention(file, units=units))
        add_annotated(images[file], table)


def decide_task(images: Sequence[Annotated], table: LabelTable) -> None:
    """Make it a table of classes if the images have tags and no shapes."""
    if any(image.tags for image in images) and not any(image.boxes or image.unread for image in images):
        table.task = "classify"
        table.decisions.append("Images have classes and no shapes, so the task is classification.")


def add_annotated(images: Sequence[Annotated], table: LabelTable) -> None:
    for image in images:
        entry, tags = image.entry, sorted(set(image.tags))
        name = os.path.basename(entry.file)
        if table.task == "classify" and len(tags) != 1:
            table.skip(entry.label_file, f"{name} has {len(tags)} classes. Give it one")
        elif table.task == "classify":
            entry.class_name = tags[0]
            table.add(entry)
        elif image.unread and not image.boxes:
            table.skip(entry.label_file, f"{name} has only shapes without a box ({image.unread[0]}). Draw boxes")
        else:
            table.add(entry, image.boxes)
            for kind in dict.fromkeys(image.unread):
                table.problems.append(Problem(entry.label_file, f"shapes without a box ({kind}) are not read."))
