"""What a model can be pointed at: images, folders, globs, videos and cameras."""

import glob
import os
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from foveal.data import images, video
from foveal.data.listing import walk, with_suffix
from foveal.errors import FovealError, first_line
from foveal.files import StrPath

_SUFFIXES = images.SUFFIXES + video.SUFFIXES


class Input(NamedTuple):
    """One file or camera. `name` is its place below the folder that was given, or its own name."""

    source: str
    name: str
    kind: Literal["image", "video", "camera"]


def expand(sources: Iterable[StrPath | int]) -> list[Input]:
    """Every input, in the order given; a folder's are sorted. A file of that name wins over a glob or a camera."""
    inputs = []
    for source in sources:
        text = str(source) if isinstance(source, int) else os.fspath(source)
        if isinstance(source, int) or (text.isdecimal() and len(text) < 4 and not os.path.exists(text)):
            inputs.append(Input(text, f"camera-{text}.mp4", "camera"))
            continue
        try:
            found = list(_files(text))
        except OSError as error:
            raise FovealError(f"{text}: cannot be listed ({first_line(error)}). Check its permissions.") from error
        if not found:
            raise FovealError(f"{text}: has no images or videos. Check the path.")
        inputs += [
            Input(path, name, "video" if with_suffix([path], *video.SUFFIXES) else "image") for path, name in found
        ]
    return inputs


def _files(text: str) -> Iterator[tuple[str, str]]:
    if os.path.isdir(text):
        below = len(os.path.join(text, ""))
        yield from ((path, path[below:]) for path in with_suffix(walk(text), *_SUFFIXES))
    elif os.path.exists(text) or glob.escape(text) == text:  # a missing file is named when its turn comes
        yield text, os.path.basename(text)
    else:
        matches = sorted(glob.glob(os.path.expanduser(text), recursive=True))
        yield from ((path, os.path.basename(path)) for path in with_suffix(matches, *_SUFFIXES))
