"""`foveal export`: a self-describing model for other runtimes, checked before it is written."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from foveal import files, machine
from foveal.arrays import FloatArray, ImageArray
from foveal.caller import option
from foveal.card import Card, SizeLike
from foveal.compile.end_to_end import EndToEnd
from foveal.compile.to_onnx import optimise_for_size, to_onnx
from foveal.data.images import synthetic_image
from foveal.data.read import read_dataset
from foveal.deployment.calibration import read_calibration_data
from foveal.deployment.int8 import Int8Report, quantise
from foveal.deployment.onnx_nms import with_nms
from foveal.deployment.openvino_files import require_own_weights_file, write_openvino
from foveal.deployment.quantisers import import_nncf
from foveal.errors import FovealError, UsageError, require_range
from foveal.files import StrPath
from foveal.progress import log
from foveal.runtime.engines.openvino import compile_model
from foveal.runtime.graphs import to_openvino
from foveal.runtime.preprocess import preprocess
from foveal.weights.model_file import ModelFile
from foveal.weights.networks import load_network
from foveal.weights.portable import portable_graph, shipped_graph, with_weights
from foveal.weights.resolve import ModelLike, resolve

TOLERANCE = 1e-3
"""Of scores, and of boxes as fractions of the image."""


@dataclass(frozen=True)
class ExportResult:
    """A finished export. It stands for its path wherever a model is asked for.

    Attributes:
        error: The largest difference between its f32 graph and PyTorch.

    Example:
        >>> exported = foveal.ExportResult(Path("model.onnx"), megabytes=1.5, error=1e-6, int8=None)
        >>> Path(exported).suffix
        '.onnx'
    """

    model: Path
    megabytes: float
    error: float
    int8: Int8Report | None

    def __fspath__(self) -> str:
        return str(self.model)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal export --json` prints it."""
        return asdict(self) | {"model": str(self.model)}


def export(
    model: ModelLike,
    *,
    out: StrPath,
    size: SizeLike | None = None,
    nms: bool = False,
    int8: StrPath | None = None,
    images: StrPath | None = None,
    max_drop: float = 0.01,
    classes: Sequence[str] | None = None,
    threads: int | None = None,
) -> ExportResult:
    """Write a model for ONNX Runtime (`.onnx`) or OpenVINO (`.xml`, with a `.bin` beside it).

    It takes uint8 RGB `images` of shape (N, height, width, 3), and returns `scores`, or `boxes` and `scores`.

    Args:
        model: A name that has weights, a model file, a run's folder, or a classifier of your own.
        out: The file to write.
        size: The input size, if not the model's own.
        nms: Add an output, `detections`, with a row per final detection: image, class id, score, x1, y1, x2, y2.
        int8: Quantise, calibrating on this data set or folder of photos.
        images: The images' folder, if they lie apart from that data set's labels.
        max_drop: The accuracy, from 0 to 1, that INT8 may lose.
        classes: For a module that foveal has not trained, the names of its outputs. By default those of `int8`'s data.
        threads: How many to use. By default, one for each core.

    Returns:
        The file, its size, and how it compares with the original.

    Raises:
        FovealError: The graph differs from the network, or INT8 loses too much. Nothing is written then.

    Example:
        >>> foveal.load(foveal.export("run", out="model.onnx")).classes
        ('disc', 'square')
    """
    path = Path(out)
    require_range("max_drop", max_drop, 0, 1)
    if path.suffix not in (".onnx", ".xml"):
        raise UsageError(f"{path}: an export's name ends in .onnx or .xml.")
    ref, is_openvino = resolve(model), path.suffix == ".xml"
    if classes is None and ref.module is not None and int8 is not None:
        with suppress(FovealError):  # the photos may have no labels
            classes = read_dataset(int8, images=images).classes
    file = ref.read(size, classes)
    written = [path, path.with_suffix(".bin")] if is_openvino else [path]
    files.refuse_overwriting(written, [file.path])
    if is_openvino:
        require_own_weights_file(path)
    card = file.card.resized(size)
    if nms and card.task != "detect":
        raise UsageError(f"{option('nms')} is for detectors, and this model is a classifier.")
    with machine.using_threads(threads), machine.torch_threads():
        calibration_data = report = None
        if int8 is not None:
            import_nncf()
            calibration_data = read_calibration_data(int8, images, card)

        log("Converting the model.")
        graph, error = _checked_graph(file, card, winograd=is_openvino and int8 is None)
        if not error <= TOLERANCE:
            raise FovealError(f"{path}: not written, since it differs from PyTorch by {error:.2g}. Check its weights.")
        if calibration_data:
            graph, report = quantise(graph, card, calibration_data, max_drop)
    if nms:
        graph = with_nms(graph, card)
    if is_openvino:
        write_openvino(graph.SerializeToString(), path)
    else:
        files.write(path, graph.SerializeToString())
    megabytes = sum(each.stat().st_size for each in written) / 1e6
    return ExportResult(path, round(megabytes, 2), error, report)


def _checked_graph(file: ModelFile, card: Card, *, winograd: bool) -> tuple[onnx.ModelProto, float]:
    """The graph, and how far it is from the network. Of a user's own network, a file has only the portable graph."""
    if card.is_custom and (portable := portable_graph(file, card)):
        content = with_weights(portable, file, card)
        compiled, graph = compile_model(to_openvino(content)), optimise_for_size(content, card)
        return graph, _largest_error(graph, card, lambda batch: compiled(batch).to_tuple())
    network, shipped = load_network(file), shipped_graph(card) if card.task == "detect" else None
    if shipped:  # tracing takes several times as long, and these detectors gain nothing from being fused
        graph = optimise_for_size(with_weights(shipped, file, card), card)
    else:
        graph = to_onnx(network, card, winograd=winograd)
    reference = torch.inference_mode()(EndToEnd(network, card))
    return graph, _largest_error(
        graph, card, lambda batch: [each.numpy() for each in reference(torch.from_numpy(batch))]
    )


def _largest_error(
    graph: onnx.ModelProto, card: Card, reference: Callable[[ImageArray], Sequence[FloatArray]]
) -> float:
    """Compare the graph with the unfused network: on a wide image, a tall one and an empty one, alone and together."""
    onnx.checker.check_model(graph)
    photos = [synthetic_image((640, 360), 0), synthetic_image((333, 500), 1), np.full((48, 64, 3), 128, np.uint8)]
    batch = np.stack([preprocess(photo, card.preprocessing) for photo in photos])
    expected = reference(batch)
    compiled = compile_model(to_openvino(graph.SerializeToString()))
    errors = [
        _relative_error(found, wanted[:count])
        for count in (3, 1)
        for found, wanted in zip(compiled(batch[:count]).to_tuple(), expected, strict=True)
    ]
    return float(np.max(errors))  # NumPy's maximum keeps a NaN


def _relative_error(found: FloatArray, wanted: FloatArray) -> float:
    return float(np.max(abs(found - wanted) / np.maximum(1, abs(wanted))))
