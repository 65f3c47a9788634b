"""`foveal.load`: choosing a back end for a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from foveal import machine
from foveal.caller import option
from foveal.card import Card, Conf, SizeLike
from foveal.errors import UsageError, needing_torch, require_range, unknown_name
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
    device: str = "auto",
    threads: int | None = None,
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
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default an NVIDIA GPU if there is one.
        threads: How many to use. By default, one for each core.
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
    require_range("threads", threads, 1, machine.MAX_THREADS)
    if not isinstance(model, Model):
        model = open_model(resolve(model), Placement(backend, device, threads), size)
    elif (
        backend not in ("auto", model.backend) or model.card.resized(size) != model.card or device != "auto" or threads
    ):
        raise UsageError("A loaded model keeps its back end, device, threads and size. Give its file instead.")
    return model.with_options(conf=conf, iou=iou, max_detections=max_detections, tile=tile, classes=classes)


class Placement(NamedTuple):
    """What runs a model, and where."""

    backend: Backend = "auto"
    device: str = "auto"
    threads: int | None = None

    def gpu(self, *, has_network: bool) -> str | None:
        """Only PyTorch runs on a GPU, and it needs the network's code."""
        can_use_gpu = has_network and self.backend in ("auto", "torch")
        gpu = machine.gpu_for(self.device) if can_use_gpu or self.device != "auto" else None
        if gpu and not can_use_gpu:
            raise UsageError(f"Only a model file on the torch back end runs on {gpu}. Leave {option('device')} out.")
        return gpu


@needing_torch()
def open_model(
    ref: ModelRef, placement: Placement, size: SizeLike | None, classes: Sequence[str] | None = None
) -> Model:
    """`classes` names the outputs of a user's module, if they are as many."""
    if ref.export_path:
        engine, card = _export_engine(ref.export_path, placement, size)
    else:
        file = ref.read(size, classes)
        card = file.card.resized(size)
        engine = _weights_engine(file, card, placement)
    return Model(Pipeline(card, engine, card.decoding, threads=placement.threads))


def _export_engine(path: Path, placement: Placement, size: SizeLike | None) -> tuple[Engine, Card]:
    (graph, card), backend = graph_of_export(path), placement.backend
    if backend == "torch" or (backend == "onnxruntime" and path.suffix.lower() == ".xml"):
        raise UsageError(f"{path}: this export cannot run on {backend}. Leave {option('backend')} out.")
    if card.resized(size) != card:
        raise UsageError(f"{path}: an export keeps its input size. Export the model again with {option('size')}.")
    placement.gpu(has_network=False)
    return _graph_engine(graph, placement), card


def _weights_engine(file: ModelFile, card: Card, placement: Placement) -> Engine:
    gpu = placement.gpu(has_network=file.network is not None or not card.is_custom)
    if gpu or placement.backend == "torch":
        from foveal.compile.torch_engine import TorchEngine
        from foveal.weights.networks import load_network

        with machine.torch_threads(placement.threads):
            return TorchEngine(load_network(file), card, gpu or "cpu", threads=placement.threads)
    return _graph_engine(graph_of_weights(file, card, winograd=placement.backend != "onnxruntime"), placement)


def _graph_engine(graph: Graph, placement: Placement) -> Engine:
    engine = OnnxRuntimeEngine if placement.backend == "onnxruntime" else OpenVINOEngine
    return engine(graph, placement.threads)
