"""From what an earlier release stored to today's format: cards, runs and tensor names.

Version 2: the compact detectors' necks and a run's fields are renamed.
Those detectors are scored down to 0.001, not 0.01.
Version 3: a card says how deep images become 8 bits. Earlier models go by the range of their type.
Earlier runs lose the digest of their data, since the same files may now read as other samples.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from foveal.card import FORMAT_VERSION
from foveal.errors import FovealError

Fields = dict[str, Any]

_COMPACT_1 = ("foveal-n", "foveal-s")
_NECK_NAMES_2 = {"laterals": "lateral_convs", "descents": "top_down_convs", "blocks": "top_down_blocks"}
_CONFIG_NAMES_2 = {"batch": "batch_size", "rate": "lr", "data": "data_digest"}


class _Versioned(msgspec.Struct):
    format_version: int


def decode[Stored](
    text: str, kind: type[Stored], migrate: Callable[[Fields], Fields], path: Path
) -> tuple[Stored, int]:
    """Parse stored JSON as today's `kind`, and give the version that it had.

    Raises:
        FovealError: A newer release wrote it. That includes a field that this one does not know and would lose.
        msgspec.DecodeError: It is damaged.
    """
    version = msgspec.json.decode(text, type=_Versioned).format_version
    if version > FORMAT_VERSION:
        raise _too_new(path, f"format {version}; this one reads up to {FORMAT_VERSION}")
    try:
        return msgspec.convert(migrate(msgspec.json.decode(text)), kind), version
    except msgspec.ValidationError as error:
        if unknown := re.search(r"unknown field (`.*?`)", str(error)):
            raise _too_new(path, f"it has a field {unknown[1]} that this one does not know") from error
        raise
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.ValidationError("a field is missing or of the wrong type") from error


def migrate_card(card: Fields) -> Fields:
    if card["format_version"] < 2 and card["architecture"] in _COMPACT_1:
        card["decoding"]["scoring_conf"] = 0.001
    if card["format_version"] < 3:
        card["preprocessing"]["levels"] = "type"
    return card | {"format_version": FORMAT_VERSION}


def migrate_run(run: Fields) -> Fields:
    if run["format_version"] < 2:
        run["config"] = {_CONFIG_NAMES_2.get(name, name): value for name, value in run.pop("plan").items()}
    if run["format_version"] < 3:
        run["config"]["data_digest"] = None
    run["config"]["card"] = migrate_card(run["config"]["card"])
    return run | {"format_version": FORMAT_VERSION}


def migrate_tensors[Tensor](tensors: Mapping[str, Tensor], architecture: str, version: int) -> dict[str, Tensor]:
    """Rename a model file's tensors, or a checkpoint's, whose names start with a prefix such as `network/`."""
    if version < 2 and architecture in _COMPACT_1:
        module = re.compile(rf"(?:^|(?<=/))({'|'.join(_NECK_NAMES_2)})(?=\.)")
        return {module.sub(lambda match: _NECK_NAMES_2[match[1]], name): tensor for name, tensor in tensors.items()}
    return dict(tensors)


def _too_new(path: Path, reason: str) -> FovealError:
    return FovealError(f"{path}: a newer foveal wrote this ({reason}). Upgrade foveal to open it.")
