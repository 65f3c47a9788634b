"""`foveal.load`: choosing a back end for a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from foveal import machine
from foveal.caller import option
from foveal.card import Conf, SizeLike
from foveal.errors import UsageError, unknown_name
from foveal.runtime.engines import Engine
from foveal.runtime.engines.onnxruntime import OnnxRuntimeEngine
from foveal.runtime.engines.openvino import OpenVINOEngine
from foveal.runtime.graphs import Graph, graph_of_export, graph_of_weights
from foveal.runtime.model import Classes, Model
from foveal.runtime.pipeline import Pipeline
from foveal.weights.model_file import ModelFile
from foveal.weights.resolve import ModelLike, ModelRef, resolve

Backend = Literal["auto", "openvino", "onnxruntime", "torch"]


def load(
    model: ModelLike | Model,
    *,
    backend: Backend = "auto",
    size: SizeLike | None = None,
    conf: Conf | None = None,
    iou: float | None = None,
    max_detections: int | None = None,
    tile: int | None = None,
    classes: Classes | None = None,
) -> Model:
    """Open a trained model.

    Args:
        model: A name that has weights, such as `foveal-s` or `foveal-s.voc`; a model file, a run's folder or an export;
            or a classifier of your own, as an `nn.Module`.
        backend: By default PyTorch on a GPU, and otherwise OpenVINO, which compiles a model once and caches it.
        size: The network's input, N or WxH, in place of the card's.
        conf: Keep detections that score above this. A mapping gives thresholds by class name, and leaves the rest.
        iou: The IoU threshold of NMS: of two boxes of one class that overlap by more, the weaker is dropped.
        max_detections: The most detections per image, or per tile.
        tile: Also look at overlapping tiles of this many pixels, to find small objects in large photos.
        classes: Give results for only these classes.

    Returns:
        A model to call with images.

    Raises:
        FovealError: The model's file is missing or damaged.
        UsageError: The name is unknown, or an option does not suit the model.

    Example:
        >>> foveal.load("foveal-n.voc").classes[:2]
        ('aeroplane', 'bicycle')
    """
    if backend not in get_args(Backend):
        raise unknown_name("back end", backend, get_args(Backend))
    if not isinstance(model, Model):
        ref = resolve(model)
        if ref.export_path:
            model = Model(_export_pipeline(ref.export_path, backend, size))
        else:
            model = Model(_weights_pipeline(ref.read(size), backend, size))
    elif backend not in ("auto", model.backend) or model.card.resized(size) != model.card:
        raise UsageError("A loaded model keeps its back end and size. Give its file instead.")
    return model.with_options(conf=conf, iou=iou, max_detections=max_detections, tile=tile, classes=classes)


def load_module(ref: ModelRef, backend: Backend, size: SizeLike | None, classes: Sequence[str]) -> Model:
    """A user's classifier, whose outputs are taken to be these classes if they are as many."""
    return Model(_weights_pipeline(ref.read(size, classes), backend, size))


def _export_pipeline(path: Path, backend: Backend, size: SizeLike | None) -> Pipeline:
    graph, card = graph_of_export(path)
    if backend == "torch" or (backend == "onnxruntime" and path.suffix.lower() == ".xml"):
        raise UsageError(f"{path}: this export cannot run on {backend}. Leave {option('backend')} out.")
    if card.resized(size) != card:
        raise UsageError(f"{path}: an export keeps its input size. Export the model again with {option('size')}.")
    return Pipeline(card, _graph_engine(graph, backend), card.decoding)


def _weights_pipeline(file: ModelFile, backend: Backend, size: SizeLike | None) -> Pipeline:
    card = file.card.resized(size)
    has_network = file.network is not None or not card.is_custom
    gpu = machine.cuda_device() if backend in ("auto", "torch") and has_network else None
    if gpu or backend == "torch":
        from foveal.compile.torch_engine import TorchEngine
        from foveal.weights.networks import load_network

        with machine.torch_threads():
            return Pipeline(card, TorchEngine(load_network(file), card, gpu or "cpu"), card.decoding)
    graph = graph_of_weights(file, card, winograd=backend != "onnxruntime")
    return Pipeline(card, _graph_engine(graph, backend), card.decoding)


def _graph_engine(graph: Graph, backend: Backend) -> Engine:
    return OnnxRuntimeEngine(graph) if backend == "onnxruntime" else OpenVINOEngine(graph)
