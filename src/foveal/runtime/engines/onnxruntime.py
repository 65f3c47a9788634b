"""The ONNX Runtime back end."""

import threading
from typing import Any

from foveal.errors import import_extra
from foveal.forking import release_before_fork
from foveal.machine import cpu_count
from foveal.runtime.engines import Runner, to_output
from foveal.runtime.graphs import Graph


class OnnxRuntimeEngine:
    name, batch_size = "onnxruntime", 1

    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        self._threads = threads
        self._library = import_extra("onnxruntime", "onnxruntime")
        self._graph, self._lock = graph, threading.Lock()
        self._sessions: dict[int, Any] = {}
        release_before_fork(self)

    def release_threads(self) -> None:
        with self._lock:
            self._sessions.clear()

    def runner(self, *, throughput: bool) -> Runner:
        threads = 1 if throughput else self._threads or cpu_count()
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = self._new_session(threads)
            session = self._sessions[threads]
        names = [output.name for output in session.get_outputs()[:2]]  # an export's own NMS comes third
        return lambda images, conf: [to_output(session.run(names, {"images": images}), conf)]

    def _new_session(self, threads: int) -> Any:
        options = self._library.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.x64quantprecision", "1")  # no INT8 overflow without VNNI
        return self._library.InferenceSession(self._graph.make(), options, ["CPUExecutionProvider"])
