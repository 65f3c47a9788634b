"""From a model file to a network, and back."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from foveal import files
from foveal.card import METADATA_KEY, Card
from foveal.errors import FovealError, UsageError, first_line
from foveal.models.dinov2 import DINOV2
from foveal.models.registry import build, lookup, new_card
from foveal.seeding import seeded
from foveal.weights import class_names, hub
from foveal.weights.migrations import migrate_tensors
from foveal.weights.model_file import ModelFile
from foveal.weights.portable import GRAPH_KEY, PortableGraph
from foveal.weights.transfer import class_head_names

FROZEN_ENCODER = "backbone.encoder.vit."
"""The prefix of DINOv2's tensors. The shipped file leaves them out, and they then come from the hub."""


def load_network(file: ModelFile) -> nn.Module:
    """The network in a model file, in evaluation mode."""
    if file.network is not None:
        return file.network
    if file.card.is_custom:
        raise UsageError(
            f"{file.path}: this is a network of your own, so foveal has only its graph, at the size that it was "
            "trained for. For anything else, load the file's tensors into your module."
        )
    try:
        with seeded(0):
            network = build(file.card)
        tensors = stored_tensors(file)
        if file.class_rows:
            tensors |= {name: tensors[name][list(file.class_rows)] for name in class_head_names(network)}
        if file.card.options.get("backbone") == DINOV2 and not any(name.startswith(FROZEN_ENCODER) for name in tensors):
            tensors |= {FROZEN_ENCODER + name: tensor for name, tensor in hub.dinov2_state_dict().items()}
        network.load_state_dict(tensors)
    except (RuntimeError, SafetensorError, UsageError) as error:
        raise FovealError(
            f"{file.path}: its weights do not fit its card ({first_line(error)}). Make it again."
        ) from error
    return network.eval()


def stored_tensors(file: ModelFile) -> dict[str, Tensor]:
    return migrate_tensors(safetensors.torch.load(file.content), file.card.architecture, file.version)


def random_network(architecture: str) -> tuple[nn.Module, Card]:
    """An architecture with random weights, the same each time, and its card."""
    card = new_card(architecture, class_names.numbered(lookup(architecture).classes))
    with seeded(0):
        return build(card), card


def save_network(network: nn.Module, card: Card, path: Path, graph: PortableGraph | None = None) -> None:
    metadata = {METADATA_KEY: card.to_json()} | ({GRAPH_KEY: graph.encode()} if graph else {})
    save_tensors(network.state_dict(), metadata, path)


def save_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str], path: Path) -> None:
    """Write a safetensors file that survives a power cut."""
    content = memoryview(safetensors.torch.save(contiguous_copies(tensors)))
    # The library would put several entries of metadata in a random order, and equal runs should give equal files.
    end = 8 + int.from_bytes(content[:8], "little")
    header = msgspec.json.encode({"__metadata__": metadata, **msgspec.json.decode(content[8:end])})
    header += b" " * (-len(header) % 8)
    files.write(path, len(header).to_bytes(8, "little"), header, content[end:], durable=True)


def contiguous_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
