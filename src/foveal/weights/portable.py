"""Portable graphs, which let a model file run without PyTorch and without its network's code.

Such a graph is ONNX without weights: its nodes read the file's tensors by their names.
A run's model file carries its own. The default architectures share ones that ship with foveal and take any size.
"""

import zlib
from functools import cache

import msgspec
import numpy as np
import safetensors.numpy

from foveal.card import IMAGENET_MEAN, IMAGENET_STD, METADATA_KEY, Card
from foveal.errors import FovealError, first_line
from foveal.weights.migrations import migrate_tensors
from foveal.weights.model_file import ModelFile, read_metadata
from foveal.weights.tags import SHIPPED_FOLDER

GRAPH_KEY = "foveal-graph"
MAX_GRAPH_BYTES = 2**26
SHIPPED_GRAPHS = ("foveal-n", "foveal-s", "sk-mobilenetv3")
# The numbers of fields in onnx.proto, and of its type FLOAT.
_MODEL_GRAPH, _MODEL_METADATA, _GRAPH_INITIALISER, _ENTRY_KEY, _ENTRY_VALUE = 7, 14, 5, 1, 2
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_DATA, _FLOAT = 1, 2, 8, 9, 1


class PortableGraph(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """ONNX bytes, compressed, and what they are for.

    Attributes:
        size: The one input size that it takes, if it does not take any.
        tensors, class_tensors: The names of the file's tensors that it reads, and of those with a row per class.
    """

    options: dict[str, object]
    size: tuple[int, int] | None
    tensors: list[str]
    class_tensors: list[str]
    content: bytes

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


@cache
def _read_shipped(architecture: str) -> PortableGraph:
    return msgspec.json.decode((SHIPPED_FOLDER / f"{architecture}.graph.json").read_bytes(), type=PortableGraph)


def shipped_graph(card: Card) -> PortableGraph | None:
    is_usual = (card.preprocessing.mean, card.preprocessing.std) == (IMAGENET_MEAN, IMAGENET_STD)
    graph = _read_shipped(card.architecture) if card.architecture in SHIPPED_GRAPHS and is_usual else None
    return graph if graph and graph.options == card.options else None


def portable_graph(file: ModelFile, card: Card) -> PortableGraph | None:
    """A graph for this file at the input size of `card`, if there is one."""
    if not file.content or not (text := read_metadata(file.content).get(GRAPH_KEY)):
        return shipped_graph(card)
    try:
        graph = msgspec.json.decode(text, type=PortableGraph)
    except msgspec.DecodeError as error:
        raise _damaged(file, error) from error
    return graph if graph.size in (None, card.preprocessing.size) else None


def with_weights(graph: PortableGraph, file: ModelFile, card: Card) -> bytes:
    """The whole ONNX model, with `card` in its metadata.

    Protobuf merges messages that follow each other, so the weights are appended. That keeps the `onnx` package out
    of the base install, and its import out of the first prediction.
    """
    try:
        tensors = migrate_tensors(safetensors.numpy.load(file.content), card.architecture, file.version)
        if file.class_rows:
            tensors |= {name: tensors[name][list(file.class_rows)] for name in graph.class_tensors}
        initialisers = b"".join(_field(_GRAPH_INITIALISER, _tensor(name, tensors[name])) for name in graph.tensors)
        structure = zlib.decompressobj().decompress(graph.content, MAX_GRAPH_BYTES)
    except (zlib.error, KeyError, IndexError) as error:
        raise _damaged(file, error) from error
    entry = _field(_ENTRY_KEY, METADATA_KEY.encode()) + _field(_ENTRY_VALUE, card.to_json().encode())
    return b"".join([structure, _field(_MODEL_GRAPH, initialisers), _field(_MODEL_METADATA, entry)])


def _tensor(name: str, values: np.ndarray) -> bytes:
    """A TensorProto of 32-bit floats. The shipped files hold 16."""
    numbers = [*((_TENSOR_DIMS, side) for side in values.shape), (_TENSOR_TYPE, _FLOAT)]
    header = b"".join(_varint(field << 3) + _varint(value) for field, value in numbers)
    return header + _field(_TENSOR_NAME, name.encode()) + _field(_TENSOR_DATA, values.astype("<f4").tobytes())


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _damaged(file: ModelFile, error: Exception) -> FovealError:
    return FovealError(f"{file.path}: its graph is damaged ({first_line(error)}). Copy or make the file again.")
