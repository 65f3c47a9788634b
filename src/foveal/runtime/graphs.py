"""The graphs that OpenVINO and ONNX Runtime run: converted from a model file, or read from an export."""

import importlib.util
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from foveal import machine
from foveal.cache import cached, digest
from foveal.card import METADATA_KEY, Card, Size
from foveal.errors import FovealError, first_line, needing_torch
from foveal.forking import release_before_fork
from foveal.progress import log
from foveal.weights.model_file import ModelFile, parse_card
from foveal.weights.portable import portable_graph, with_weights

WEIGHTS_DIGEST_KEY = "foveal_weights"


class Graph(NamedTuple):
    """A graph that is only made if the cache holds nothing under `key`. One without a key is never cached.

    `make` gives ONNX bytes or OpenVINO's XML. `weights` is the `.bin` file of the latter. `input_size` is for a
    graph that takes any.
    """

    key: object
    make: Callable[[], bytes]
    weights: bytes = b""
    input_size: Size | None = None


def graph_of_weights(file: ModelFile, card: Card, *, winograd: bool) -> Graph:
    """The graph of a model file, for the input size of `card`.

    A portable graph needs no PyTorch, and no time to convert. But SK units and RFB Net are quicker once fused.
    """
    portable = portable_graph(file, card)
    gains_from_fusing = not (card.is_custom or card.architecture.startswith("foveal-"))

    @needing_torch()
    def convert() -> bytes:
        from foveal.compile.to_onnx import to_onnx
        from foveal.weights.networks import load_network

        log("Compiling the model for this machine. That happens once.")
        with machine.torch_threads():
            graph = to_onnx(load_network(file), card, winograd=winograd, dynamic_batch=False)
        content: bytes = graph.SerializeToString()
        return content

    if file.network is not None:
        return Graph(None, cache(convert))
    key = digest(file.content), file.class_rows, card.preprocessing.size
    if portable and not (gains_from_fusing and importlib.util.find_spec("torch")):
        return Graph(key, lambda: with_weights(portable, file, card), input_size=card.preprocessing.size)
    return Graph((*key, winograd), lambda: cached((*key, winograd), convert))


def graph_of_export(path: Path) -> tuple[Graph, Card]:
    try:
        content = path.read_bytes()
        weights = path.with_suffix(".bin").read_bytes() if path.suffix.lower() == ".xml" else b""
        graph = Graph(digest(content, weights), lambda: content, weights)
        card_text = cached((graph.key, "card"), lambda: _card_text(graph))
    except OSError as error:
        raise _unopenable(path, f"{error.filename}: {first_line(error)}") from error
    except ValueError as error:
        raise _unopenable(path, first_line(error)) from error
    except RuntimeError as error:
        raise _unopenable(path, "damaged, or not a model") from error
    return graph, parse_card(card_text.decode(), path)[0]


def _unopenable(path: Path, reason: str) -> FovealError:
    return FovealError(f"{path}: cannot be opened ({reason}). Export it again.")


class _SharedCore:
    """OpenVINO keeps the threads of discarded models for later ones, until its `Core` is discarded too."""

    def __init__(self) -> None:
        self._core: Any = None
        release_before_fork(self)

    def __call__(self) -> Any:
        import openvino

        core = self._core = self._core or openvino.Core()
        return core

    def release_threads(self) -> None:
        if self._core:
            self._core.set_property({"FORCE_TBB_TERMINATE": True})
        self._core = None


openvino_core = _SharedCore()


def to_openvino(content: bytes, weights: bytes = b"") -> Any:
    """ONNX bytes, or OpenVINO's XML with its weights, as OpenVINO's graph."""
    return openvino_core().read_model(content, weights)


def _card_text(graph: Graph) -> bytes:
    model = to_openvino(graph.make(), graph.weights)
    if _metadata(model, WEIGHTS_DIGEST_KEY) not in ("", digest(graph.weights)):
        raise ValueError("its .bin file is from another export")
    return _metadata(model, "framework", METADATA_KEY).encode()  # where OpenVINO puts ONNX metadata


def _metadata(model: Any, *keys: str) -> str:
    return str(model.get_rt_info(list(keys)).astype(str)) if model.has_rt_info(list(keys)) else ""
