"""The back ends that run a graph. Each takes uint8 images of shape (N, H, W, 3) and returns its outputs."""

import io
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from foveal.boxes import Floats
from foveal.card import METADATA_KEY, Card, Decoding, Size, parse_card
from foveal.data.images import Pixels
from foveal.errors import FovealError, first_line, import_extra
from foveal.parallel import cores
from foveal.progress import say
from foveal.runtime.cache import cached, digest


class Wanted(NamedTuple):
    """How the outputs will be decoded, for images of these sizes. An engine may leave out what that would drop."""

    decoding: Decoding
    sizes: Sequence[Size]


Run = Callable[[Pixels, Wanted | None], Sequence[Floats]]
_FIRST_USE = threading.Lock()


class Engine(Protocol):
    name: str
    batch: int
    """How many images it likes at a time."""

    def runner(self, *, many: bool) -> Run:
        """A function that any thread may call: tuned for one image's latency or, with `many`, for throughput."""


@dataclass(frozen=True)
class Graph:
    """A graph that is only made if the cache holds nothing under `key`. `make` gives ONNX bytes, or a file.

    One without a key is never cached.
    """

    key: object
    make: Callable[[], bytes | Path]


def graph_of_weights(path: Path, card: Card, *, winograd: bool) -> Graph:
    def convert() -> bytes:
        from foveal.models.graph import to_onnx
        from foveal.models.store import open_model

        say("Compiling the model for this machine. That happens once.")
        content: bytes = to_onnx(open_model(path)[0], card, winograd=winograd, single=True).SerializeToString()
        return content

    key = digest(path), card.preprocessing.size, winograd
    return Graph(key, lambda: cached(key, convert))


def graph_of_export(path: Path) -> tuple[Graph, Card]:
    try:
        key = digest(path, *([path.with_suffix(".bin")] if path.suffix.lower() == ".xml" else []))
        text = cached((key, "card"), lambda: _card_text(read_graph(path)).encode()).decode()
    except (OSError, RuntimeError) as error:
        reason = f"{error.filename}: {first_line(error)}" if isinstance(error, OSError) else "damaged, or not a model"
        raise FovealError(f"{path}: cannot be opened ({reason}). Export it again.") from error
    return Graph(key, lambda: path), parse_card(text or None, path)


def _card_text(model: Any) -> str:
    place = ["framework", METADATA_KEY]  # where OpenVINO puts ONNX metadata
    return str(model.get_rt_info(place).astype(str)) if model.has_rt_info(place) else ""


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def read_graph(source: bytes | Path) -> Any:
    """An ONNX or OpenVINO model as OpenVINO's graph."""
    return _core().read_model(source if isinstance(source, Path) else io.BytesIO(source))


def compile_graph(model: Any, streams: int = 1) -> Any:
    """OpenVINO's graph, ready to run on the CPU."""
    return _core().compile_model(model, "CPU", _settings(streams))


def _settings(streams: int) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # several processes would all pin themselves to the first cores
    }


class OpenVINO:
    """Compiles for batches of one, in true 32-bit floats. For many images, each core works on its own."""

    name, batch = "openvino", 1

    def __init__(self, graph: Graph) -> None:
        self._graph, self._lock = graph, threading.Lock()
        self._runners: dict[int, Run] = {}

    def runner(self, *, many: bool) -> Run:
        streams = cores() if many else 1
        with self._lock:
            if streams not in self._runners:
                self._runners[streams] = self._prepare(streams)
        return self._runners[streams]

    def _compile(self, streams: int) -> Any:
        model = read_graph(self._graph.make())
        for extra in model.get_results()[2:]:  # an export's own NMS
            model.remove_result(extra)
        model.reshape([1, *list(model.input().partial_shape)[1:]])
        return compile_graph(model, streams)

    @cached_property
    def _stored(self) -> Any:
        """The compiled model's bytes. Every runner reads its weights from this one copy."""
        import openvino

        machine = [_core().get_property("CPU", fact) for fact in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        key = self._graph.key, openvino.__version__, machine, _settings(1)
        content = cached(key, lambda: self._compile(1).export_model().getvalue())
        return openvino.Tensor(np.frombuffer(bytearray(content), np.uint8), shared_memory=True)

    def _prepare(self, streams: int) -> Run:
        stored = None if self._graph.key is None else self._stored
        compiled = self._compile(streams) if stored is None else _core().import_model(stored, "CPU", _settings(streams))
        with _FIRST_USE:  # OpenVINO's binding deadlocks if two threads ask for a process's first array at once
            compiled.create_infer_request().get_input_tensor().data.fill(0)
        local, kept = threading.local(), (compiled, stored)  # the weights must last as long as the runner

        def run(images: Pixels, _: Wanted | None) -> Sequence[Floats]:
            if not hasattr(local, "request"):
                local.request = kept[0].create_infer_request()
                local.input = local.request.get_input_tensor().data
            local.input[:] = images
            local.request.infer()
            return [tensor.data.copy() for tensor in local.request.output_tensors]

        return run


class OnnxRuntime:
    name, batch = "onnxruntime", 1

    def __init__(self, graph: Graph) -> None:
        self._library, self._graph = import_extra("onnxruntime", "onnxruntime"), graph
        self._sessions: dict[bool, Any] = {}

    def runner(self, *, many: bool) -> Run:
        if many not in self._sessions:
            options = self._library.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1 if many else cores(), 3
            options.add_session_config_entry("session.x64quantprecision", "1")  # no INT8 overflow without VNNI
            self._sessions[many] = self._library.InferenceSession(self._graph.make(), options, ["CPUExecutionProvider"])
        session = self._sessions[many]
        outputs = [output.name for output in session.get_outputs()[:2]]
        return lambda images, _: session.run(outputs, {"images": images})
