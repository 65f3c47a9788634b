"""Portable graphs, which let a model file run without PyTorch and without its network's code.

Such a graph is ONNX without weights: its initialisers are empty, and are named as the file's tensors.
A run's model file carries its own. The default architectures share ones that ship with foveal and take any size.
"""

import zlib
from functools import cache
from typing import TYPE_CHECKING

import msgspec
import safetensors.numpy

from foveal.card import IMAGENET_MEAN, IMAGENET_STD, METADATA_KEY, Card
from foveal.errors import FovealError, first_line
from foveal.weights.migrations import migrate_tensors
from foveal.weights.model_file import ModelFile, read_metadata
from foveal.weights.tags import SHIPPED_FOLDER

if TYPE_CHECKING:
    import onnx

GRAPH_KEY = "foveal-graph"
MAX_GRAPH_BYTES = 2**26
SHIPPED_GRAPHS = ("foveal-n", "foveal-s", "sk-mobilenetv3")


class PortableGraph(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """ONNX bytes, compressed, and what they are for.

    Attributes:
        size: The one input size that it takes, if it does not take any.
        class_tensors: The names of the tensors with a row per class.
    """

    options: dict[str, object]
    size: tuple[int, int] | None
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


def with_weights(graph: PortableGraph, file: ModelFile, card: Card) -> onnx.ModelProto:
    """The whole ONNX model, for the input size of `card` and with that card in its metadata."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(zlib.decompressobj().decompress(graph.content, MAX_GRAPH_BYTES))
        tensors = migrate_tensors(safetensors.numpy.load(file.content), card.architecture, file.version)
        if file.class_rows:
            tensors |= {name: tensors[name][list(file.class_rows)] for name in graph.class_tensors}
        if any(map(onnx.external_data_helper.uses_external_data, onnx.external_data_helper._get_all_tensors(model))):
            raise ValueError("it refers to other files")
        for initialiser in model.graph.initializer:
            if initialiser.data_type == onnx.TensorProto.UNDEFINED:
                tensor = tensors[initialiser.name]
                tensor = tensor.astype("float32") if tensor.dtype == "float16" else tensor  # the shipped files' type
                initialiser.CopyFrom(onnx.numpy_helper.from_array(tensor, initialiser.name))
        _, rows, columns, _ = model.graph.input[0].type.tensor_type.shape.dim
    except (zlib.error, DecodeError, KeyError, IndexError, ValueError) as error:
        raise _damaged(file, error) from error
    columns.dim_value, rows.dim_value = card.preprocessing.size
    model.metadata_props.add(key=METADATA_KEY, value=card.to_json())
    return model


def _damaged(file: ModelFile, error: Exception) -> FovealError:
    return FovealError(f"{file.path}: its graph is damaged ({first_line(error)}). Copy or make the file again.")
