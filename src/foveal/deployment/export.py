"""`foveal export`: a self-describing model for other runtimes, checked before it is written."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from foveal import files
from foveal.card import Card, SizeLike
from foveal.data.images import drawn_image
from foveal.deployment.calibration import gather
from foveal.deployment.int8 import Int8Report, quantise
from foveal.deployment.nms import with_nms
from foveal.deployment.quantisers import import_nncf
from foveal.errors import FovealError, UsageError, require_range
from foveal.files import StrPath
from foveal.models.graph import EndToEnd, to_onnx
from foveal.models.locate import is_export, locate
from foveal.models.store import open_model
from foveal.progress import say
from foveal.runtime.engines import compile_graph, read_graph
from foveal.runtime.preprocess import fit

TOLERANCE = 1e-3
"""Of scores, and of boxes as fractions of the image."""


@dataclass(frozen=True)
class Exported:
    """An export, and the largest difference between its f32 graph and PyTorch. It opens as a path."""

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
    model: StrPath,
    *,
    out: StrPath,
    size: SizeLike | None = None,
    nms: bool = False,
    int8: StrPath | None = None,
    images: StrPath | None = None,
    max_drop: float = 0.01,
) -> Exported:
    """Write a model for ONNX Runtime (`.onnx`) or OpenVINO (`.xml`, with a `.bin` beside it).

    It takes uint8 RGB `images` of shape (N, height, width, 3), and returns `scores`, or `boxes` and `scores`.

    Args:
        size: The input size, if not the model's own.
        nms: Add an output, `detections`, with a row per final detection: image, class id, score, x1, y1, x2, y2.
        int8: Quantise, calibrating on this data set or folder of photos.
        images: The images' folder, if they lie apart from that data set's labels.
        max_drop: The accuracy, from 0 to 1, that INT8 may lose.
    """
    path, source = Path(out), locate(model)
    require_range("max-drop", max_drop, 0, 1)
    if path.suffix not in (".onnx", ".xml"):
        raise UsageError(f"{path}: an export's name ends in .onnx or .xml.")
    if is_export(source):
        raise UsageError(f"{source}: this is already an export. Give the model file that it was made from.")
    written = [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]
    files.refuse_overwriting(written, [source])
    network, card = open_model(source)
    card = card.resized(size)
    if nms and card.task != "detect":
        raise UsageError("--nms is for detectors, and this model is a classifier.")
    photos = None
    if int8 is not None:
        import_nncf()
        photos = gather(int8, images, card)

    say("Converting the model.")
    graph, report = to_onnx(network, card, winograd=path.suffix == ".xml" and not photos), None
    error = _verify(graph, network, card, path)
    if photos:
        graph, report = quantise(graph, card, photos, max_drop)
    content = (with_nms(graph, card.decoding) if nms else graph).SerializeToString()
    if path.suffix == ".xml":
        _write_openvino(content, path)
    else:
        files.write(path, content)
    return Exported(path, round(sum(file.stat().st_size for file in written) / 1e6, 2), error, report)


def _verify(graph: onnx.ModelProto, network: nn.Module, card: Card, path: Path) -> float:
    """Compare the graph with the unfused network: on a wide image, a tall one and an empty one, alone and together."""
    onnx.checker.check_model(graph)
    photos = [drawn_image((640, 360), 0), drawn_image((333, 500), 1), np.full((48, 64, 3), 128, np.uint8)]
    batch = np.stack([fit(photo, card.preprocessing) for photo in photos])
    with torch.inference_mode():
        wanted = [output.numpy() for output in EndToEnd(network, card)(torch.from_numpy(batch))]
    compiled = compile_graph(read_graph(graph.SerializeToString()))
    error = max(_difference(compiled(batch[rows]).to_tuple(), wanted, rows) for rows in (slice(3), slice(1)))
    if not error <= TOLERANCE:
        raise FovealError(
            f"{path}: not written, since it differs from PyTorch by {error:.2g}. Check the model's weights."
        )
    return error


def _difference(found: Sequence[Any], wanted: Sequence[Any], rows: slice) -> float:
    pairs = zip(found, (output[rows] for output in wanted), strict=True)
    return float(np.max([np.max(abs(ours - theirs) / np.maximum(1, abs(theirs))) for ours, theirs in pairs]))


def _write_openvino(content: bytes, path: Path) -> None:
    import openvino

    with files.replacing(path) as graph, files.replacing(path.with_suffix(".bin")) as weights:
        try:
            openvino.serialize(read_graph(content), graph, weights)
        except RuntimeError as error:
            raise OSError("OpenVINO could not save it") from error
