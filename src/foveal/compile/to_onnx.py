"""From a network to an ONNX graph, for the runtime, for export and for a model file."""

import copy
import threading
import zlib
from collections.abc import Mapping, Sequence

import onnx
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from foveal.card import METADATA_KEY, Card
from foveal.compile.end_to_end import EndToEnd, fix_input_size, fuse_for_size
from foveal.compile.winograd import use_winograd
from foveal.errors import FovealError, first_line
from foveal.progress import quiet
from foveal.weights.portable import PortableGraph
from foveal.weights.transfer import class_head_names

INPUT_NAME = "images"
OPSET = 18
_TRACING = threading.Lock()  # PyTorch's tracers patch global state


def to_onnx(network: nn.Module, card: Card, *, winograd: bool = False, dynamic_batch: bool = True) -> onnx.ModelProto:
    """The fused network as a graph, with the card in its metadata.

    Args:
        winograd: For a graph that OpenVINO will run in f32.
        dynamic_batch: False gives a graph for batches of one, in half the time.
    """
    with _TRACING:
        fused = fuse_for_size(network, card)
        if winograd:
            use_winograd(fused)
        model = _trace(fused, card, free_axes=(0,) if dynamic_batch else (), optimise=True)
    model.metadata_props.add(key=METADATA_KEY, value=card.to_json())
    return model


def to_portable_graph(network: nn.Module, card: Card, *, any_size: bool = False) -> PortableGraph:
    """The network as it is, without the tensors of its `state_dict`, so that the graph fits any of their values."""
    tensors = network.state_dict()
    with _TRACING:
        own = copy.deepcopy(network).cpu()
        own = own if any_size else fix_input_size(own, card)
        # A free batch size doubles the time, and only an export needs it.
        free_axes = (0, 1, 2) if any_size else (0,) if card.is_custom else ()
        model = _trace(own, card, free_axes, optimise=False)
    renamed = {}
    for index, initialiser in reversed(list(enumerate(model.graph.initializer))):
        name = initialiser.name.removeprefix("network.")
        is_float = initialiser.data_type == onnx.TensorProto.FLOAT
        if is_float and name in tensors and list(tensors[name].shape) == initialiser.dims:
            renamed[initialiser.name] = name
            del model.graph.initializer[index]
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    if any_size:
        model = _simplify(model, {name: tensors[name].shape for name in renamed.values()})
    for node in model.graph.node:
        node.name = ""
    model.graph.ClearField("value_info")
    for output in model.graph.output:
        for index, dimension in enumerate(output.type.tensor_type.shape.dim[1:]):
            dimension.dim_param = f"{output.name}_{index}"
    size, content = None if any_size else card.preprocessing.size, zlib.compress(model.SerializeToString(), 9)
    return PortableGraph(card.options, size, sorted(renamed.values()), class_head_names(network), content)


def optimise_for_size(content: bytes, card: Card) -> onnx.ModelProto:
    """A portable graph with its weights, fixed to the card's input size, with its BatchNorms and constants folded."""
    model = onnx.load_from_string(content)
    _, rows, columns, _ = model.graph.input[0].type.tensor_type.shape.dim
    columns.dim_value, rows.dim_value = card.preprocessing.size
    with quiet("onnxscript", "onnx_ir"):
        model = onnxscript.optimizer.optimize(model)
    first, scores = (model.graph.output[index].type.tensor_type.shape.dim for index in (0, -1))
    scores[1].CopyFrom(first[1])  # a detector's priors
    scores[-1].dim_value = len(card.classes)
    return model


def _simplify(model: onnx.ModelProto, weights: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """Fold what does not depend on these weights, which are given by their shapes. OpenVINO then compiles sooner."""
    for name, shape in weights.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    with quiet("onnxscript", "onnx_ir"):
        model = onnxscript.optimizer.optimize(model)
    del model.graph.input[1:]
    return model


def _trace(network: nn.Module, card: Card, free_axes: tuple[int, ...], *, optimise: bool) -> onnx.ModelProto:
    width, height = card.preprocessing.size
    names = {0: "batch", 1: "height", 2: "width"}
    try:
        with quiet("torch", "torch.onnx", "onnxscript", "onnx_ir"):
            program = torch.onnx.export(
                EndToEnd(network, card).eval(),
                (torch.zeros(2 if free_axes else 1, height, width, 3, dtype=torch.uint8),),
                input_names=[INPUT_NAME],
                output_names=["boxes", "scores"] if card.task == "detect" else ["scores"],
                dynamic_shapes=[{axis: names[axis] for axis in free_axes}] if free_axes else None,
                opset_version=OPSET,
                optimize=optimise,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise FovealError(f"This network cannot be converted to ONNX ({reason}). Simplify its forward pass.") from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # the exporter's stack traces name local paths
    return program.model_proto
