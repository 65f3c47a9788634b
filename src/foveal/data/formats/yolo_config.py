"""Where a YOLO data set keeps its class names and splits: data.yaml, obj.data, obj.names or classes.txt."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import msgspec
import yaml

from foveal.data import images
from foveal.data.label_table import LabelTable
from foveal.data.listing import Listing
from foveal.data.sample import Problem
from foveal.data.split_names import split_named
from foveal.data.text import MEGABYTE, LabelError, read_text, refusing, tidy
from foveal.data.walk import folder_of, walk, with_suffix
from foveal.errors import FovealError, first_line

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
_NAME_FILES = ("classes.txt", "_darknet.labels", "predefined_classes.txt")


@dataclass
class Config:
    """What a data set says beside its labels.

    Attributes:
        names: By class number. A number without a class has an empty name.
        has_blank_lines: The empty names are empty lines, which may not have been meant as classes.
        splits: Each split's folders or list files as written, which may lie under `base`.
    """

    file: str = ""
    names: list[str] | None = None
    names_file: str = ""
    has_blank_lines: bool = False
    splits: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""
    has_keypoints: bool = False

    @property
    def name(self) -> str:
        return os.path.basename(self.file)


class _Loader(yaml.BaseLoader):
    """The library lets a repeated key replace the first, which would rename a class."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise LabelError(f"a key is given twice, from line {node.start_mark.line + 1} on. Keep one of them")
        return mapping


def is_config(start: str) -> bool:
    return bool(re.search(r"""(?im)(^[ \t"']*|[{,][ "']*)(names|nc)["' \t]*[:=]""", start))


def is_name_list(file: str) -> bool:
    return os.path.basename(file).lower() in _NAME_FILES or file.endswith(".names")


def read_config(files: Sequence[str], listing: Listing, table: LabelTable) -> Config:
    """The configuration among `files`, completed from the folder's lists of names."""
    configs = with_suffix(files, ".yaml", ".yml") or with_suffix(files, ".data")
    if len(configs) > 1:
        raise FovealError(f"{configs[0]} and {configs[1]} both describe the data. Give one in place of the folder.")
    config = Config()
    for file in configs:
        with refusing(file):
            config = _read_darknet(file) if file.endswith(".data") else _read_yaml(file)
    name_lists = [file for file in listing.other_files if is_name_list(file)]
    table.also_read += name_lists
    for file in name_lists if config.names is None else []:
        before = config.names, config.names_file
        _read_names(file, config)
        if before[0] not in (None, config.names):
            raise FovealError(f"{file}: lists other classes than {before[1]}. Keep only the right one.")
    if repeated := [name for name, count in Counter(config.names or []).items() if name and count > 1]:
        raise FovealError(f"{config.names_file}: lists the class {repeated[0]!r} twice. Rename one.")
    source = f"come from {os.path.basename(config.names_file)}" if config.names else "are numbers, since none is named"
    table.decisions.append(f"The classes {source}.")
    return config


def _read_names(file: str, config: Config) -> None:
    with refusing(file):
        names = [tidy(line) for line in read_text(file).rstrip().splitlines()]
    config.names, config.names_file, config.has_blank_lines = names or None, file, "" in names


def _read_yaml(file: str) -> Config:
    # The base loader leaves every value text, so `no` and `007` stay names. It does not expand aliases,
    # and the conversions below accept one level of nesting only.
    try:
        document = msgspec.convert(yaml.load(read_text(file, MEGABYTE), _Loader), dict[str, object])
        top = {key.lower(): value for key, value in document.items()}
        names = msgspec.convert(top.get("names"), list[str] | dict[int, str] | None, strict=False)
        # CVAT lists a subset of any name, such as `default: default.txt`.
        subsets = [key for key, value in top.items() if split_named(key) or _is_list_of(key, value)]
        paths = {key: msgspec.convert(top[key], str | list[str]) for key in subsets}
        base, count = (msgspec.convert(top.get(key, ""), str) for key in ("path", "nc"))
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        where = f" in line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise LabelError(
            f"not a valid data.yaml ({first_line(error)}{where}). Give names and paths as plain lists"
        ) from error
    if isinstance(names, dict):
        if not all(0 <= number < 100_000 for number in names):
            raise LabelError("its class numbers must lie between 0 and 99,999")
        names = [names.get(number, "") for number in range(max(names, default=-1) + 1)]
    elif names and re.fullmatch(r"\d{1,8}", count) and int(count) > len(names):
        raise LabelError(f"`nc` is {count}, but {len(names)} classes are named, so some may be shifted. Name all")
    splits = {
        key: [value] if isinstance(value, str) else value
        for key, value in paths.items()
        if value not in ("", "null", "~")
    }
    names = [tidy(name) for name in names] if names else None
    return Config(file, names, file, splits=splits, base=base, has_keypoints="kpt_shape" in top)


def _is_list_of(key: str, value: object) -> bool:
    return isinstance(value, str) and value.lower() == f"{key}.txt"


def _read_darknet(file: str) -> Config:
    pairs = (line.partition("=") for line in read_text(file, MEGABYTE).splitlines())
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    splits = {key: [value] for key, value in settings.items() if value and key != "eval" and split_named(key)}
    config = Config(file, splits=splits)
    if (names := _resolve(settings.get("names", ""), config)) and os.path.isfile(names):
        _read_names(names, config)
    return config


def _resolve(written: str, config: Config) -> str | None:
    """Where a path is now. Its end is tried beside the configuration first, since data sets get copied and moved."""
    folder, parts = Path(config.file).parent, [part for part in PureWindowsPath(written).parts[-40:] if part != ".."]
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts))]
    as_written = [folder / config.base.replace("\\", "/") / written.replace("\\", "/"), folder / written]
    inside = [path for path in as_written if Path(os.path.normpath(path)).is_relative_to(folder)]
    tries = [*inside, *tails[: max(1, len(tails) - 1)], *as_written, *tails[-1:]]
    return next((os.path.normpath(path) for path in tries if os.path.exists(path)), None)


def listed_images(
    config: Config, listing: Listing, table: LabelTable
) -> tuple[list[tuple[str | None, str]], list[str]]:
    """The images that the configuration lists, each with its split, and the label files of those outside the root."""
    listed: list[tuple[str | None, str]] = []
    for key, written in ((key, written) for key, paths in config.splits.items() for written in paths):
        path = _resolve(written, config)
        if path is None:
            table.problems.append(Problem(config.file, f"its {key} path {written} is not found, and is left out."))
            continue
        found = with_suffix(walk(path), *images.SUFFIXES) if os.path.isdir(path) else _read_list(path, listing, table)
        listed += [(split_named(key), image) for image in found]
    if listed:
        table.decisions.append(f"Splits come from {config.name}.")
    folders = {folder_of(image) for _, image in listed if not image.startswith(listing.root + os.sep)}
    folders |= {"labels".join(folder.rsplit("images", 1)) for folder in folders}
    texts = [file for folder in sorted(filter(os.path.isdir, folders)) for file in with_suffix(walk(folder, 0), ".txt")]
    outside = [file for file in texts if not is_name_list(file) and not file.startswith(listing.root + os.sep)]
    return list(dict.fromkeys(listed)), outside


def _read_list(file: str, listing: Listing, table: LabelTable) -> list[str]:
    table.also_read.append(file)
    with refusing(file):
        names = filter(None, map(str.strip, read_text(file, 256 * MEGABYTE).splitlines()))
    return list(table.keep_paired(listing.index.pair_names(names, file), file).values())
