"""Placing quantisers in an ONNX graph with NNCF, and taking single ones out again."""

import contextlib
import io
from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from unittest import mock

import numpy as np
import onnx
import onnxscript.optimizer

from foveal.arrays import ImageArray
from foveal.compile.to_onnx import INPUT_NAME
from foveal.errors import import_extra
from foveal.progress import quiet
from foveal.runtime.engines.openvino import compile_model
from foveal.runtime.graphs import to_openvino

_LAYERS = ("Conv", "Gemm", "MatMul")
_POOLS = ("GlobalAveragePool", "ReduceMean")


def import_nncf() -> ModuleType:
    with quiet("torch.utils.cpp_extension"), contextlib.redirect_stdout(io.StringIO()):
        return import_extra("nncf", "int8")


class _CalibrationEngine:
    """Runs the graphs that NNCF gathers statistics from, in OpenVINO."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._request = compile_model(to_openvino(model.SerializeToString())).create_infer_request()
        self._names = [output.name for output in model.graph.output]

    def infer(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._request.infer(inputs).to_tuple(), strict=True))


def insert_quantisers(model: onnx.ModelProto, inputs: Sequence[ImageArray]) -> onnx.ModelProto:
    """The graph with 8-bit activations and 7-bit kernels, whose products cannot overflow on CPUs without VNNI."""
    nncf = import_nncf()
    with (
        # NNCF has no option for the runtime that calibrates an ONNX graph, and its own choice is ONNX Runtime.
        mock.patch("nncf.common.factory.EngineFactory.create", _CalibrationEngine),
        contextlib.redirect_stdout(io.StringIO()),  # its progress bars
        quiet("nncf", "torch.utils.cpp_extension"),
    ):
        quantised: onnx.ModelProto = nncf.quantize(
            model,
            nncf.Dataset([{INPUT_NAME: pixels[None]} for pixels in inputs]),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(inputs),
            ignored_scope=nncf.Scope(names=_always_float(model.graph), validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        )
    return quantised


def _always_float(graph: onnx.GraphProto) -> list[str]:
    """Normalisation, decoding, and the gates that work on pooled maps: all are cheap, and all are sensitive."""
    after_a_layer: set[str] = set()
    maps = {INPUT_NAME}
    for node in graph.node:
        if node.op_type in _LAYERS or after_a_layer.intersection(node.input):
            after_a_layer.update(node.output)
        if node.op_type not in (*_POOLS, "Shape") and maps.intersection(node.input):
            maps.update(node.output)
    before_a_layer: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in _LAYERS or before_a_layer.intersection(node.output):
            before_a_layer.update(node.input)
    inner = after_a_layer & before_a_layer
    return [
        node.name
        for node in graph.node
        if not maps.intersection(node.input) or not (node.op_type in _LAYERS or inner.intersection(node.output))
    ]


def quantised_tensors(model: onnx.ModelProto) -> list[str]:
    """The activations that are quantised, by name."""
    constants = {tensor.name for tensor in model.graph.initializer}
    names = (node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear")
    return list(dict.fromkeys(name for name in names if name not in constants))


def restore_float(model: onnx.ModelProto, original: onnx.ModelProto, tensors: Collection[str]) -> onnx.ModelProto:
    """A copy in which these activations stay in float, and the layers that read them have their original weights."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph, layers = copy.graph, {node.name: node for node in original.graph.node if node.op_type in _LAYERS}
    weights = {tensor.name: tensor for tensor in original.graph.initializer}
    sources = {tensor: tensor for tensor in tensors}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            if node.input[0] in sources:
                sources[node.output[0]] = sources[node.input[0]]
            continue
        if node.name in layers and node.input[0] in sources:
            for place, name in enumerate(layers[node.name].input):
                if name in weights:
                    restored = graph.initializer.add()
                    restored.CopyFrom(weights[name])
                    node.input[place] = restored.name = f"{node.name}/float/{place}"
        node.input[:] = [sources.get(name, name) for name in node.input]
    onnxscript.optimizer.remove_unused_nodes(copy)
    return copy
