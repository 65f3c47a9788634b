"""Finding the image that a label means. Labels of one folder are paired together, so one cannot stray to a namesake."""

import heapq
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import NamedTuple
from urllib.parse import unquote

from foveal.caller import option
from foveal.data import images
from foveal.data.split_names import plain_split
from foveal.data.text import LabelError, tidy
from foveal.data.walk import folder_of, stem

Pairs = dict[str, str | LabelError]
"""For each name or label file, its image or why it has none."""
Route = tuple[str, ...]
"""A folder's parts without those such as `images` and `labels`. A label's folder has the route of its images'."""
_Folders = dict[str, list[str]]

_ROLE = re.compile(r"(?:(?:jpeg|png)?(?:image|img)s?|labels?|ann(?:otation)?s?|xmls?|jsons?|gt)_?\d?|\.\.?")
_MAX_NAMESAKES = 32
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")
"""Label Studio puts it before the name of each uploaded file."""


class _Place(NamedTuple):
    """Where a group of labels may find its images.

    Attributes:
        written: The folder that the labels give, if any.
        scope: The folders that hold them. If it is empty, any may.
        reserved: The folders that belong to other groups.
    """

    written: str
    scope: Set[str]
    reserved: Set[str]
    has_suffix: bool


class ImageIndex:
    """Images by name and folder. `split_of` gives the split that a path names."""

    def __init__(self, paths: Sequence[str], split_of: Callable[[str], str | None]) -> None:
        self._split_of = split_of
        self._by_key: dict[str, _Folders] = {}
        folders: dict[str, str] = {}
        for path in paths:
            folder, _, name = path.rpartition(os.sep)
            folder = folders.setdefault(folder, folder)  # one string for each, whose hash is kept
            self._by_key.setdefault(_key(name.rpartition(".")[0]), {}).setdefault(folder, []).append(path)
        self.folders = set(folders)

    def has_name(self, written: str) -> bool:
        """Whether any image has this name, with any folder and suffix."""
        return bool(self._namesakes(written.replace("\\", "/").rpartition("/")[2])[0])

    def has_namesake(self, file: str) -> bool:
        """Whether a file is named after an image."""
        return _key(name := stem(file)) in self._by_key or bool(self._namesakes(name)[0])

    def pair_names(self, names: Iterable[str], label_file: str) -> Pairs:
        """Find the images that one label file names, perhaps by another machine's paths."""
        groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for written in names:
            folder, _, name = written.replace("\\", "/").rpartition("/")
            groups[folder.replace("/", os.sep)][written] = name
        scopes = {folder: self._written_scope(folder, label_file) for folder in groups}
        reserved = set[str]().union(*scopes.values())
        pairs: Pairs = {}
        for folder, group in groups.items():
            scope = scopes[folder] if _route(folder) else self._home(label_file, list(group.values()))
            place = _Place(folder, scope, reserved if _route(folder) else set(), has_suffix=True)
            pairs |= {written: self._find(name, label_file, place) for written, name in group.items()}

        def rank(written: str, image: str) -> tuple[int, ...]:
            folder, _, name = written.replace("\\", "/").rpartition("/")
            return self._namesakes(name)[1], *_fit(image, folder.replace("/", os.sep), name, label_file)

        return _settle(pairs, rank, is_same=_name_one_file)

    def pair_files(self, label_files: Iterable[str]) -> Pairs:
        """Find the image of each label file, which is named after it."""
        groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for file in label_files:
            groups[folder_of(file)][file] = stem(file)
        scopes = {folder: self._home(folder + os.sep, list(group.values())) for folder, group in groups.items()}
        reserved = set[str]().union(*scopes.values())
        pairs: Pairs = {}
        for folder, group in groups.items():
            place = _Place("", scopes[folder], reserved, has_suffix=False)
            pairs |= {file: self._find(name, file, place) for file, name in group.items()}

        def rank(file: str, image: str) -> tuple[int, ...]:
            return self._namesakes(stem(file), has_suffix=False)[1], *_fit(image, "", stem(file), file)

        return _settle(pairs, rank, is_same=lambda *_: False)

    def or_declared(self, paired: str | LabelError, declared: str | None, label_file: str, taken: set[str]) -> str:
        """A label file's image or, if none is named alike, the one that it declares, unless that is `taken`.

        A declared name is often stale, so it comes second.
        """
        if isinstance(paired, str):
            return paired
        (image,) = self.pair_names([declared or ""], label_file).values()
        if isinstance(image, LabelError) or image in taken:
            raise paired
        taken.add(image)
        return image

    def _written_scope(self, written: str, label_file: str) -> Set[str]:
        """The folders that a written one can be: where it leads from the label file, or those that end most alike."""
        if not (route := _route(written)):
            return set()
        tails = [_route(os.path.normpath(os.path.join(folder_of(label_file), written)))]
        tails += [route[start:] for start in range(len(route))]
        return next((self._by_tail[tail] for tail in tails if tail in self._by_tail), set())

    def _home(self, label_path: str, names: Sequence[str]) -> Set[str]:
        """The folders that correspond to the labels' place, if they hold at least half of these images."""
        route, sample = _route(folder_of(label_path)), names[:: 1 + len(names) // 100]
        choices = [self._by_tail.get(route, set()), self._by_split.get(self._split_of(label_path) or "", set())]
        choices += [self._by_tail.get(route[start:], set()) for start in range(1, len(route))]
        found = [folders for name in sample if (folders := self._namesakes(name)[0])]
        for scope in filter(None, choices):
            if 2 * sum(not folders.keys().isdisjoint(scope) for folders in found) >= len(found):
                return scope
        return set()

    def _find(self, name: str, label_file: str, place: _Place) -> str | LabelError:
        folders, (written, scope, reserved, has_suffix) = self._namesakes(name, place.has_suffix)[0], place
        if len(folders) == 1:  # nearly always, so it is worth a short cut
            ((folder, paths),) = folders.items()
            if len(paths) == 1 and folder in scope:
                return paths[0]
        if not (chosen := folders.keys() & scope):
            beside = self._by_ancestor.get(folder_of(folder_of(label_file)), set())
            near = (len(beside) < len(folders) and folders.keys() & beside) or folders
            free = (each for each in near if each not in reserved and (not scope or _lies_in(each, scope)))
            if len(chosen := set(islice(free, _MAX_NAMESAKES))) == _MAX_NAMESAKES:
                return LabelError(f"{name} could be in any of many folders. Give its folder with {option('images')}")
        paths = [path for folder in chosen for path in folders[folder]]
        if len(paths) == 1:
            return paths[0]
        if not paths:
            what = os.path.join(written, name) if has_suffix else "its image"
            return LabelError(f"{what} is not found. If it lies elsewhere, give {option('images')}")
        best, second = heapq.nlargest(2, ((_fit(path, written, name, label_file), path) for path in paths))
        if best[0] == second[0]:
            return LabelError(
                f"{name} could be {second[1]} or {best[1]}. Rename one, or choose with {option('images')}"
            )
        return best[1]

    def _namesakes(self, name: str, has_suffix: bool = True) -> tuple[_Folders, bool]:
        """The images of this name by folder, and whether they have it without undoing a URL's or an upload's marks."""
        whole = _key(name)
        bare = whole.rpartition(".")[0] if whole.endswith(images.SUFFIXES) else whole
        first, second = (bare, whole) if has_suffix else (whole, bare)
        if folders := self._by_key.get(first) or self._by_key.get(second):
            return folders, True
        decoded = _key(unquote(bare))
        folders = self._by_key.get(decoded) or self._by_key.get(_UPLOAD_PREFIX.sub("", decoded))
        return folders or self._by_loose_key.get(decoded, {}), False

    @cached_property
    def _by_loose_key(self) -> dict[str, _Folders]:
        index: dict[str, _Folders] = {}
        for key, folders in self._by_key.items():
            if ("%" in key or key[8:9] in ("-", "_")) and (loose := _UPLOAD_PREFIX.sub("", _key(unquote(key)))) != key:
                for folder, paths in folders.items():
                    index.setdefault(loose, {}).setdefault(folder, []).extend(paths)
        return index

    @cached_property
    def _by_tail(self) -> dict[Route, set[str]]:
        index = defaultdict(set)
        for folder in self.folders:
            route = _route(folder)
            for start in range(len(route)):
                index[route[start:]].add(folder)
        return dict(index)

    @cached_property
    def _by_ancestor(self) -> dict[str, set[str]]:
        index = defaultdict(set)
        for folder in self.folders:
            ancestor = folder
            while ancestor:
                index[ancestor].add(folder)
                ancestor = folder_of(ancestor)
        return dict(index)

    @cached_property
    def _by_split(self) -> dict[str | None, set[str]]:
        index = defaultdict(set)
        for folder in self.folders:
            index[self._split_of(folder)].add(folder)
        return dict(index)


def _settle(pairs: Pairs, rank: Callable[[str, str], tuple[int, ...]], is_same: Callable[[str, str], bool]) -> Pairs:
    """Of several labels that claim one image, only a clearly best one keeps it."""
    if len(set(pairs.values())) == len(pairs):
        return pairs
    claims = defaultdict(list)
    for label, image in pairs.items():
        if isinstance(image, str):
            claims[image].append(label)
    for image, labels in claims.items():
        ranked = sorted(((rank(label, image), label) for label in labels), reverse=True) if len(labels) > 1 else []
        for own_rank, label in ranked[1:]:
            best_rank, best = ranked[0]
            if is_same(label, best):
                continue
            pairs[label] = LabelError(f"{label} has no image of its own: {image} belongs to {best}")
            if own_rank == best_rank:
                pairs[label] = pairs[best] = LabelError(f"{label} and {best} both stand for {image}. Keep one of them")
    return pairs


def _key(name: str) -> str:
    return (name.strip() if name.isascii() else tidy(name)).lower()


@lru_cache(maxsize=4096)
def _route(folder: str) -> Route:
    parts = map(_key, folder.split(os.sep)) if folder else []
    return tuple(plain_split(part) or part for part in parts if not _ROLE.fullmatch(part))


def _lies_in(folder: str, scope: Set[str]) -> bool:
    while folder := folder_of(folder):
        if folder in scope:
            return True
    return False


def _name_one_file(first: str, second: str) -> bool:
    """Whether two written names differ only in case, suffix or how much of the path they give."""
    paths = [[part for part in re.split(r"[\\/]", _key(name)) if part.strip(".")] for name in (first, second)]
    shorter, longer = sorted((parts or [""] for parts in paths), key=len)
    is_same_name = shorter[-1] == longer[-1] or shorter[-1] == stem(longer[-1]) or stem(shorter[-1]) == longer[-1]
    return is_same_name and shorter[:-1] == longer[len(longer) - len(shorter) : -1]


def _fit(path: str, written: str, name: str, label_file: str) -> tuple[int, ...]:
    """How well an image fits a label, among others of its name. Earlier entries count more."""
    *folders, own_name = path.lower().split(os.sep)
    label_folders = folder_of(label_file).lower().split(os.sep)
    common = _shared(folders, label_folders)
    return (
        _shared(folders[::-1], written.lower().split(os.sep)[::-1]),
        folders[common:] == [part.replace("label", "image") for part in label_folders[common:]] != [],
        common,
        _shared(folders[::-1], label_folders[::-1]),
        own_name == name.lower(),
        any(part.endswith("images") for part in folders[common:]) or common == len(folders),
        name in (os.path.basename(path), stem(path)),
    )


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second, strict=False))))
