"""KITTI: a text file per image, with a class, three values and a box's corners at the start of each line."""

import re
from collections.abc import Iterator, Sequence

from foveal.data.conventions import Convention
from foveal.data.label_table import IGNORED, Box, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.text import LabelError, number, read_text, tidy
from foveal.data.walk import folder_of

_LINE = re.compile(r"\s*+([^\W\d]\S*+(?: [^\W\d]\S*+)*+)((?:[ \t]++[-+\d][-+\d.,eE]*+){14,15})[ \t]*+\r*+(?:\n|$)")


def recognises(start: str) -> bool:
    return bool(_LINE.match(start))


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("KITTI")
    table.begin(Convention(folder_of(files[0])))
    for file, image in table.keep_paired(listing.index.pair_files(files)).items():
        try:
            table.add(Entry(image, file), list(_boxes(read_text(file))))
        except LabelError as error:
            table.skip(file, error)
    if IGNORED in table.names:
        table.decisions.append("`DontCare` marks regions that are neither object nor background.")
    return table


def _boxes(text: str) -> Iterator[Box]:
    for count, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        if not (match := _LINE.match(line)):
            raise LabelError(f"line {count} is not a class and KITTI's 14 numbers. Correct it")
        corners = [number(word, f"a corner in line {count}") for word in match[2].split()[3:7]]
        yield Box(IGNORED if match[1].lower() == "dontcare" else tidy(match[1]), corners)
