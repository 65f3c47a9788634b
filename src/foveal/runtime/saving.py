"""Where drawn images and videos go, so that none lands on another or on an input."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2

from foveal import files
from foveal.data.images import Pixels
from foveal.data.listing import DRAWN_MARK
from foveal.data.sources import Input
from foveal.errors import FovealError
from foveal.files import StrPath

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")


def destinations(inputs: Sequence[Input], folder: Path) -> list[Path]:
    """A path in `folder` for each input: its own name, with a number if that is taken."""
    paths, uses = [], Counter[str]()
    for item in inputs:
        stem, suffix = os.path.splitext(item.name)
        if item.kind != "image":
            suffix = ".mp4"
        elif suffix.lower() not in _KEPT_SUFFIXES:
            suffix = ".jpg"
        name = wanted = stem + suffix
        while uses[name.casefold()]:  # some file systems ignore case
            uses[wanted.casefold()] += 1
            name = f"{stem}-{uses[wanted.casefold()]}{suffix}"
        uses[name.casefold()] += 1
        paths.append(folder / name)
    files.refuse_overwriting(paths, [item.source for item in inputs], "--save")
    return paths


def mark_if_inside(folder: Path, sources: Sequence[StrPath | int]) -> None:
    """Keep a new folder of drawn images from being read as input when the same command is run again."""
    parents = folder.resolve().parents
    if not folder.exists() and any(Path(str(source)).resolve() in parents for source in sources):
        files.write(folder / DRAWN_MARK)


def save_image(pixels: Pixels, path: Path) -> None:
    encoded, content = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    if not encoded:
        raise FovealError(f"{path}: too large for its format. Cut the image into smaller ones.")
    files.write(path, content.data)
