"""What a model can be pointed at: images, folders, globs, videos, cameras and streams."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from foveal.data import images, video
from foveal.data.live import is_url, without_secrets
from foveal.data.walk import walk, with_suffix
from foveal.errors import FovealError, UsageError, first_line
from foveal.files import StrPath

SourceLike = StrPath | int | Sequence[StrPath | int]
_SUFFIXES = images.SUFFIXES + video.SUFFIXES


class Source(NamedTuple):
    """One file, a camera's number or a URL. `name` is its place below the folder that was given, or its own name."""

    path: str
    name: str
    kind: Literal["image", "video", "camera", "url"]


def expand_sources(sources: Iterable[SourceLike]) -> list[Source]:
    """Every source, in the order given; a folder's are sorted. A file of that name wins over a glob or a camera."""
    expanded = []
    for source in sources:
        if isinstance(source, list | tuple):
            expanded += expand_sources(source)
        elif isinstance(source, int) or _is_camera_number(source):
            expanded.append(Source(str(source), f"camera-{source}.mp4", "camera"))
        elif isinstance(source, str) and is_url(source):
            name = re.sub(r"[^\w.-]+", "-", without_secrets(source).partition("://")[2]).strip("-.")[:100]
            expanded.append(Source(source, f"{name}.mp4", "url"))
        elif isinstance(source, str | os.PathLike):
            expanded += _expand_path(os.fspath(source))
        else:
            raise UsageError(
                f"A source is a path, a glob, a URL or a camera number, not a {type(source).__name__}. "
                "For an image in memory, call the model that `foveal.load` returns."
            )
    return expanded


def image_paths(sources: Iterable[SourceLike]) -> list[str]:
    """The images among these sources."""
    return [source.path for source in expand_sources(sources) if source.kind == "image"]


def _is_camera_number(source: object) -> bool:
    return isinstance(source, str) and source.isdecimal() and len(source) < 4 and not os.path.exists(source)


def _expand_path(text: str) -> list[Source]:
    try:
        found = list(_files(text))
    except OSError as error:
        raise FovealError(f"{text}: cannot be listed ({first_line(error)}). Check its permissions.") from error
    if not found:
        raise FovealError(f"{text}: has no images or videos. Check the path.")
    return [Source(path, name, "video" if _is_video(path) else "image") for path, name in found]


def _is_video(path: str) -> bool:
    name = path.lower()
    return name.endswith(video.SUFFIXES) or (name.endswith(".gif") and images.count_frames(path) > 1)


def _files(text: str) -> Iterator[tuple[str, str]]:
    if os.path.isdir(text):
        prefix = os.path.join(text, "")
        # foveal's own output counts only in a folder that holds nothing else.
        paths = with_suffix(walk(text), *_SUFFIXES) or with_suffix(walk(text, skip_outputs=False), *_SUFFIXES)
        yield from ((path, path.removeprefix(prefix)) for path in paths)
    elif os.path.exists(text) or glob.escape(text) == text:  # a missing file is named when its turn comes
        yield text, os.path.basename(text)
    else:
        matches = sorted(glob.glob(os.path.expanduser(text), recursive=True))
        yield from ((path, os.path.basename(path)) for path in with_suffix(matches, *_SUFFIXES))
