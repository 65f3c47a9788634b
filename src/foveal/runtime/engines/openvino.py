"""The OpenVINO back end: the default on a CPU."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.arrays import ImageArray
from foveal.cache import cached
from foveal.forking import release_before_fork
from foveal.machine import cpu_count
from foveal.runtime.engines import Output, Runner, to_output
from foveal.runtime.graphs import Graph, openvino_core, to_openvino

_FIRST_ARRAY_LOCK = threading.Lock()


def compile_model(model: Any, streams: int = 1, threads: int | None = None) -> Any:
    """OpenVINO's graph, ready to run on the CPU."""
    return openvino_core().compile_model(model, "CPU", _settings(streams, threads))


def _settings(streams: int, threads: int | None) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads or cpu_count(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # several processes would all pin themselves to the first cores
    }


class OpenVINOEngine:
    """Compiles for batches of one, in true 32-bit floats. For throughput, each core works on its own image."""

    name, batch_size = "openvino", 1

    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        self._graph, self._threads, self._lock = graph, threads, threading.Lock()
        self._blob: Any = None
        self._runners: dict[int, Runner] = {}
        release_before_fork(self)

    def release_threads(self) -> None:
        with self._lock:
            self._runners.clear()

    def runner(self, *, throughput: bool) -> Runner:
        streams = (self._threads or cpu_count()) if throughput else 1
        with self._lock:
            if streams not in self._runners:
                self._runners[streams] = _Runner(self._load(streams), self._blob)
            return self._runners[streams]

    def _load(self, streams: int) -> Any:
        import openvino

        if self._blob is None:
            if self._graph.key is None:
                return self._compile(streams)
            facts = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
            processor = [openvino_core().get_property("CPU", fact) for fact in facts]
            key = self._graph.key, openvino.__version__, processor, _settings(1, self._threads)
            content = cached(key, lambda: self._compile(1).export_model().getvalue())
            # Every runner reads its weights from this one copy, so the model file's bytes can go.
            self._blob = openvino.Tensor(np.frombuffer(bytearray(content), np.uint8), shared_memory=True)
            del self._graph
        return openvino_core().import_model(self._blob, "CPU", _settings(streams, self._threads))

    def _compile(self, streams: int) -> Any:
        model = to_openvino(self._graph.make(), self._graph.weights)
        for nms_output in model.get_results()[2:]:
            model.remove_result(nms_output)
        size = self._graph.input_size
        model.reshape([1, size[1], size[0], 3] if size else [1, *list(model.input().partial_shape)[1:]])
        return compile_model(model, streams, self._threads)


class _Runner:
    """A compiled model with an inference request for each thread. `blob` holds its weights, and must outlast it."""

    def __init__(self, compiled: Any, blob: Any) -> None:
        self._compiled, self._blob, self._local = compiled, blob, threading.local()
        with _FIRST_ARRAY_LOCK:  # OpenVINO's binding deadlocks if two threads ask for a process's first array at once
            compiled.create_infer_request().get_input_tensor().data.fill(0)

    def __call__(self, images: ImageArray, conf: float) -> Sequence[Output]:
        local = self._local
        if not hasattr(local, "request"):
            local.request = self._compiled.create_infer_request()
            local.input = local.request.get_input_tensor().data
        local.input[:] = images
        local.request.infer(share_outputs=True)
        return [to_output([tensor.data for tensor in local.request.output_tensors], conf)]
