"""The files of a data set."""

import os
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from foveal.data import images
from foveal.data.pairing import ImageIndex
from foveal.data.split_names import SplitNames
from foveal.data.walk import folder_of, walk, with_suffix


class Listing:
    """The files under `root`, and the images that its labels may mean.

    Those lie in `image_root` if it is given; otherwise under `root` or, if there are none, next to it.
    """

    def __init__(self, root: Path, image_root: Path | None) -> None:
        self.root = os.path.abspath(root)
        self.image_root = os.path.abspath(image_root) if image_root else None
        files = list(walk(self.root))
        self.own_images = with_suffix(files, *images.SUFFIXES)
        self.other_files = list(filterfalse(set(self.own_images).__contains__, files))

    @cached_property
    def images(self) -> list[str]:
        if self.own_images and not self.image_root:
            return self.own_images
        files = walk(self.image_root) if self.image_root else walk(os.path.dirname(self.root), 3)
        return with_suffix(files, *images.SUFFIXES)

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.images, self.split_of)

    def split_of(self, path: str) -> str | None:
        """The split that a path names below the root, or below the images' folder."""
        return self._split_names.of(self._parts(path))

    @cached_property
    def _split_names(self) -> SplitNames:
        folders = self.index.folders | set(map(folder_of, self.other_files))
        tables = with_suffix(self.other_files[:200] + self.other_files[-200:], ".json", ".jsonl", ".csv", ".tsv")
        paths = [*folders, *(file for file in tables if not self.index.has_namesake(file))]
        return SplitNames(part for path in paths for part in self._parts(path))

    def _parts(self, path: str) -> list[str]:
        for root in filter(None, [self.root, self.image_root]):
            if path.startswith(root + os.sep):
                return path.removeprefix(root).split(os.sep)
        return []
