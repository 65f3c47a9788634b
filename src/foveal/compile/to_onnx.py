"""The one conversion from a network to an ONNX graph, for the runtime and for export alike."""

import threading

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from foveal.card import METADATA_KEY, Card
from foveal.compile.end_to_end import EndToEnd, fuse_for_size
from foveal.compile.winograd import use_winograd
from foveal.progress import quiet

INPUT_NAME = "images"
OPSET = 18
_TRACING = threading.Lock()  # PyTorch's tracers patch global state


def to_onnx(network: nn.Module, card: Card, *, winograd: bool = False, dynamic_batch: bool = True) -> onnx.ModelProto:
    """The fused network as a graph, with the card in its metadata.

    Args:
        winograd: For a graph that OpenVINO will run in f32.
        dynamic_batch: False gives a graph for batches of one, in half the time.
    """
    width, height = card.preprocessing.size
    with _TRACING, quiet("torch.onnx", "onnxscript", "onnx_ir"):
        fused = fuse_for_size(network, card)
        if winograd:
            use_winograd(fused)
        program = torch.onnx.export(
            EndToEnd(fused, card).eval(),
            (torch.zeros(2 if dynamic_batch else 1, height, width, 3, dtype=torch.uint8),),
            input_names=[INPUT_NAME],
            output_names=["boxes", "scores"] if card.task == "detect" else ["scores"],
            dynamic_shapes=[{0: torch.export.Dim("batch")}] if dynamic_batch else None,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # the exporter's stack traces name local paths
    program.model.metadata_props[METADATA_KEY] = card.to_json()
    return program.model_proto
