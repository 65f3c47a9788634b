"""Where drawn images and videos go. None lands on another, on an input, or on a file that foveal did not write."""

import os
from collections import Counter
from collections.abc import Sequence

from foveal import files
from foveal.data.sources import Source
from foveal.outputs import OutputFolder

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")


def output_names(sources: Sequence[Source], folder: OutputFolder) -> list[str]:
    """A name in `folder` for each source: its own, with a number if that is taken."""
    preferred = [_preferred_name(source) for source in sources]
    files.refuse_overwriting([folder.path / name for name in preferred], [source.path for source in sources], "save")
    inputs = {os.path.abspath(source.path) for source in sources}
    names, taken, numbers = [], set[str](), Counter[str]()

    def is_free(name: str) -> bool:  # some file systems ignore case
        is_input = os.path.abspath(os.path.join(folder.path, name)) in inputs
        return name.casefold() not in taken and not is_input and folder.may_write(name)

    for wanted in preferred:
        stem, suffix = os.path.splitext(wanted)
        name = wanted
        while not is_free(name):
            numbers[wanted.casefold()] += 1
            name = f"{stem}-{numbers[wanted.casefold()] + 1}{suffix}"
        taken.add(name.casefold())
        names.append(name)
    return names


def _preferred_name(source: Source) -> str:
    stem, suffix = os.path.splitext(source.name)
    if source.kind != "image":
        return f"{stem}.mp4"
    return source.name if suffix.lower() in _KEPT_SUFFIXES else f"{stem}.jpg"
