"""Reading a model file, without PyTorch. It is one safetensors file whose metadata holds the card."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from safetensors import SafetensorError, safe_open

from foveal.caller import verb
from foveal.card import METADATA_KEY, Card
from foveal.data.classes import match_classes
from foveal.errors import FovealError, first_line
from foveal.weights import migrations

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class ModelFile:
    """A model file's bytes, read once. Its card, its cache key and its weights all come from them.

    Attributes:
        version: The format that the tensors are stored in. The card is already migrated.
        class_rows: For a tag that keeps only some classes, their indices among those of the file.
        network: A user's module, which stands in for the content.
    """

    path: Path
    content: bytes = field(repr=False)
    card: Card
    version: int
    class_rows: tuple[int, ...] | None = None
    network: nn.Module | None = field(default=None, repr=False)

    def with_classes(self, names: Sequence[str]) -> ModelFile:
        """The same weights for only these classes, which may be spelt otherwise."""
        rows = match_classes(names, self.card)
        card = msgspec.structs.replace(self.card, classes=tuple(names), original_ids=None)
        return replace(self, card=card, class_rows=tuple(rows[index] for index in range(len(names))))


class _Header(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(default={}, name="__metadata__")


def read_metadata(content: bytes) -> dict[str, str]:
    """The metadata of a safetensors file, which its library reads only from a path."""
    length = int.from_bytes(content[:8], "little")
    return msgspec.json.decode(content[8 : 8 + length], type=_Header).metadata


def read_model_file(path: Path) -> ModelFile:
    try:
        with safe_open(path, "numpy"):  # checks the header, so that a large file of another kind is not read
            content = path.read_bytes()
        text = read_metadata(content).get(METADATA_KEY)
    except (SafetensorError, OSError, msgspec.DecodeError) as error:
        raise FovealError(
            f"{path}: not a foveal model file, or a damaged one ({first_line(error)}). "
            f"Convert others' checkpoints with {verb('import')}."
        ) from error
    return ModelFile(path, content, *parse_card(text, path))


def parse_card(text: str | None, path: Path) -> tuple[Card, int]:
    """The card that was stored in a model file or an export, and the format version that it was stored in."""
    if not text:
        raise FovealError(f"{path}: has no foveal model card. Convert others' checkpoints with {verb('import')}.")
    try:
        return migrations.decode(text, Card, migrations.migrate_card, path)
    except msgspec.DecodeError as error:
        raise FovealError(f"{path}: its model card is damaged ({error}). Copy or make the file again.") from error
