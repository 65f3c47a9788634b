"""Walking a data set's folder, and finding the image that a label means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path

from foveal import outputs
from foveal.caller import option
from foveal.data import images
from foveal.data.text import LabelError, tidy
from foveal.files import CHECKPOINT_FILE, RUN_FILES

SPLITS = ("train", "val", "test")
_CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir", "~$")
_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:ing|val)?|(?:mini)?(val)(?:id|idation)?|(test)(?:ing)?)(?:set)?(?![a-z])")


def walk(root: str, depth: int = 32, *, skip_outputs: bool = True) -> Iterator[str]:
    """Every file under `root` in sorted order, but for hidden files, system clutter and foveal's output."""
    seen: set[str] = set()
    own_output: set[str] = set()

    def visit(folder: str, left: int) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in seen:  # a link back to a folder above
            return
        with os.scandir(folder) as scan:
            entries = {entry.name: entry for entry in scan}
        if skip_outputs and outputs.MANIFEST in entries:
            own_output.update(outputs.written_files(folder))
        if skip_outputs and CHECKPOINT_FILE in entries:
            own_output.update(os.path.join(folder, name) for name in RUN_FILES)
        seen.add(real)
        for name in sorted(name for name in entries if not name.startswith(_CLUTTER)):
            entry = entries[name]
            if entry.path in own_output:
                continue
            if entry.is_file() or (entry.is_symlink() and not os.path.exists(entry)):
                yield entry.path
            elif left and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
                yield from visit(entry.path, left - 1)
        seen.remove(real)

    return visit(root, depth)


def with_suffix(paths: Iterable[str], *suffixes: str) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def stem(path: str) -> str:
    return os.path.basename(path).rpartition(".")[0]


@lru_cache(maxsize=1024)
def split_named(path: str) -> str | None:
    """The split that a path names, as in `valid/labels` or `instances_train2017`. Its last mention counts."""
    mentions = _SPLIT.findall(path.lower())
    return "".join(mentions[-1]) if mentions else None


class Listing:
    """The files under `root`, and the images that its labels may mean.

    Those lie in `image_root` if it is given; otherwise under `root` or, if there are none, next to it.
    """

    def __init__(self, root: Path, image_root: Path | None) -> None:
        self.root = os.path.abspath(root)
        self.files = list(walk(self.root))
        self.own_images = with_suffix(self.files, *images.SUFFIXES)
        self.image_root = os.path.abspath(image_root) if image_root else None

    @cached_property
    def images(self) -> list[str]:
        if self.own_images and not self.image_root:
            return self.own_images
        return with_suffix(
            walk(self.image_root) if self.image_root else walk(os.path.dirname(self.root), 3), *images.SUFFIXES
        )

    def split_of(self, path: str) -> str | None:
        """The split that a path names below the root."""
        return split_named(path.removeprefix(self.root)) if path.startswith(self.root) else None


class Finder:
    """Finds images by the names that label files give them, which may be another machine's paths."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._by_stem: defaultdict[str, list[str]] = defaultdict(list)
        for path in paths:
            self._by_stem[_key(path)].append(path)

    @cached_property
    def _by_folder(self) -> dict[tuple[str, str], list[str]]:
        index = defaultdict(list)
        for key, paths in self._by_stem.items():
            for path in paths:
                index[os.path.basename(os.path.dirname(path)), key].append(path)
        return index

    def find(self, name: str, near: str) -> str | None:
        """The image called `name`, with any image suffix, that best fits the label file `near`."""
        name = name.replace("\\", os.sep).replace("/", os.sep)
        key = _key(name)
        found = self._by_stem.get(key, [])
        if len(found) < 2:
            return found[0] if found else None
        folder = os.path.basename(os.path.dirname(name) or os.path.dirname(near))
        found = self._by_folder.get((folder, key), found)
        ranked = sorted(((_fit(path, name, near), path) for path in found), reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise LabelError(
                f"{name} could be {ranked[1][1]} or {ranked[0][1]}. Rename one, or choose with {option('images')}"
            )
        return ranked[0][1]


def _key(path: str) -> str:
    name = tidy(path.rpartition(os.sep)[2]).lower()
    return name.rpartition(".")[0] if name.endswith(images.SUFFIXES) else name


def _fit(path: str, name: str, near: str) -> tuple[int, ...]:
    parts, written, label = path.split(os.sep), name.split(os.sep), near.split(os.sep)
    common = _shared(parts[:-1], label[:-1])
    image_split, label_split = (split_named("/".join(rest)) for rest in (parts[common:-1], label[common:]))
    return (
        _shared(parts[-2::-1], written[-2::-1]),
        common,
        image_split == label_split,
        _shared(parts[-2::-1], label[-2::-1]),
        parts[-1] == written[-1],
        any(part.lower().endswith("images") for part in parts[common:-1]) or common == len(parts) - 1,
        stem(path) == written[-1],
    )


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second, strict=False))))
