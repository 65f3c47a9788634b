"""Where a YOLO data set keeps its class names and splits: data.yaml, obj.data, obj.names or classes.txt."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import msgspec
import yaml

from foveal.caller import option
from foveal.data import images
from foveal.data.listing import Finder, Listing, split_named, walk, with_suffix
from foveal.data.sample import Problem
from foveal.data.text import MEGABYTE, LabelError, read_text, tidy
from foveal.errors import FovealError, first_line

NAME_FILES = ("classes.txt", "_darknet.labels")
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")


@dataclass
class Config:
    """`splits` holds each split's folders or list files as written, which may lie under `base`."""

    file: str = ""
    names: list[str] | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""
    keypoints: bool = False


def find_configs(listing: Listing) -> list[str]:
    """The YAML files that list classes or, without any, Darknet's `.data` files."""
    for suffixes in [(".yaml", ".yml"), (".data",)]:
        if found := [file for file in with_suffix(listing.files, *suffixes) if _lists_classes(file)]:
            return found
    return []


def _lists_classes(file: str) -> bool:
    try:
        text = read_text(file, MEGABYTE)
    except LabelError:
        return not file.endswith(".data")  # reading will name the fault
    return "names" in text or ("nc:" in text and "train:" in text)


def read_config(files: Sequence[str], listing: Listing) -> Config:
    """The configuration among `files`, completed from the folder's lists of names."""
    configs = with_suffix(files, ".yaml", ".yml", ".data")
    if len(configs) > 1:
        raise FovealError(f"{configs[0]} and {configs[1]} both describe the data. Give one in place of the folder.")
    file = configs[0] if configs else ""
    try:
        config = Config() if not file else _darknet(file) if file.endswith(".data") else _yaml(file)
        if config.names is None:
            lists = [f for f in listing.files if os.path.basename(f).lower() in NAME_FILES or f.endswith(".names")]
            for file in lists:
                names = _names(file)
                if config.names not in (None, names):
                    raise LabelError(f"lists other classes than {lists[0]}. Keep only the right one")
                config.names = names
        if repeated := [name for name, count in Counter(config.names or []).items() if count > 1]:
            raise LabelError(f"lists the class {repeated[0]!r} twice. Rename one")
    except LabelError as error:
        raise FovealError(f"{file}: {error}.") from error
    return config


def _names(file: str) -> list[str]:
    return [tidy(line) for line in read_text(file).splitlines() if line.strip()]


def _yaml(file: str) -> Config:
    # The base loader leaves every value text, so `no` and `007` stay names. It does not expand aliases,
    # and the conversions below accept one level of nesting only.
    try:
        top = msgspec.convert(yaml.load(read_text(file, MEGABYTE), yaml.BaseLoader), dict[str, object])
        names = msgspec.convert(top.get("names"), list[str] | dict[int, str] | None, strict=False)
        paths = {key: msgspec.convert(top.get(key, []), str | list[str]) for key in _SPLIT_KEYS}
        base = msgspec.convert(top.get("path", ""), str)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        where = f" in line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise LabelError(
            f"not a valid data.yaml ({first_line(error)}{where}). Give names and paths as plain lists"
        ) from error
    if isinstance(names, dict):
        if not all(0 <= index < 100_000 for index in names):
            raise LabelError("its class numbers must lie between 0 and 99,999")
        names = [names.get(index, f"unused {index}") for index in range(max(names, default=-1) + 1)]
    splits = {
        key: [value] if isinstance(value, str) else value
        for key, value in paths.items()
        if value not in ("", "null", "~")
    }
    return Config(file, names and [tidy(name) for name in names], splits, base, "kpt_shape" in top)


def _darknet(file: str) -> Config:
    pairs = (line.partition("=") for line in read_text(file, MEGABYTE).splitlines())
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    config = Config(file, splits={key: [settings[key]] for key in _SPLIT_KEYS if settings.get(key)})
    if (names := _resolve(settings.get("names", ""), config)) and os.path.isfile(names):
        config.names = _names(names)
    return config


def _resolve(written: str, config: Config) -> str | None:
    """Where a path is now. Its end is tried beside the configuration first, since data sets get copied and moved."""
    folder, parts = Path(config.file).parent, [part for part in PureWindowsPath(written).parts if part != ".."]
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts))]
    as_written = [folder / config.base.replace("\\", "/") / written.replace("\\", "/"), folder / written]
    inside = [path for path in as_written if Path(os.path.normpath(path)).is_relative_to(folder)]
    tries = [*inside, *tails[: max(1, len(tails) - 1)], *as_written, *tails[-1:]]
    return next((os.path.normpath(path) for path in tries if os.path.exists(path)), None)


def split_images(
    config: Config, listing: Listing, problems: list[Problem]
) -> tuple[list[tuple[str | None, str]], list[str]]:
    """The images that the configuration lists, each with its split, and the text files that may label them."""
    listed: list[tuple[str | None, str]] = []
    texts = with_suffix(listing.files, ".txt")
    for key, written in ((key, written) for key, paths in config.splits.items() for written in paths):
        path = _resolve(written, config)
        if path is None:
            problems.append(Problem(config.file, f"its {key} path {written} is not found, so that part is left out."))
            continue
        found = with_suffix(walk(path), *images.SUFFIXES) if os.path.isdir(path) else _listed(path, listing, problems)
        listed += [(split_named(key), image) for image in found]
    outside = {os.path.dirname(image) for _, image in listed if not image.startswith(listing.root + os.sep)}
    for folder in sorted(outside | {"labels".join(folder.rsplit("images", 1)) for folder in outside}):
        texts += with_suffix(walk(folder, 0), ".txt") if os.path.isdir(folder) else []
    return list(dict.fromkeys(listed)), list(dict.fromkeys(texts))


def _listed(file: str, listing: Listing, problems: list[Problem]) -> list[str]:
    finder, found = Finder(listing.images), []
    try:
        for name in filter(None, map(str.strip, read_text(file, 256 * MEGABYTE).splitlines())):
            if image := finder.find(name, file):
                found.append(image)
            else:
                problems.append(
                    Problem(file, f"{name} is not found. Name its folder with {option('images')}.", skipped=True)
                )
    except LabelError as error:
        raise FovealError(f"{file}: {error}.") from error
    return found
