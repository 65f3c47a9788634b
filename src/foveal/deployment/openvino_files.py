"""Writing OpenVINO's format: a graph in an `.xml` file, and its weights in a `.bin` file beside it."""

import os
from pathlib import Path

from foveal import files
from foveal.cache import digest
from foveal.caller import option
from foveal.errors import FovealError
from foveal.runtime.graphs import WEIGHTS_DIGEST_KEY, to_openvino


def require_own_weights_file(path: Path) -> None:
    """Stop unless the `.bin` beside `path` is absent, or belongs to an export of foveal's that `path` replaces."""
    weights = path.with_suffix(".bin")
    if os.path.lexists(weights) and not (path.is_file() and b"<foveal " in path.read_bytes()):
        raise FovealError(
            f"{weights}: foveal did not write this file, and will not replace it. "
            f"Move it, or choose another {option('out')}."
        )


def write_openvino(onnx_graph: bytes, path: Path) -> None:
    """Two files cannot be renamed at once, so the graph holds its weights' checksum, and a mixed pair is refused."""
    import openvino

    model = to_openvino(onnx_graph)
    with files.atomic_path(path.with_suffix(".bin")) as weights, files.atomic_path(path) as graph:
        try:
            openvino.serialize(model, graph, weights)
            model.set_rt_info(digest(weights.read_bytes()), [WEIGHTS_DIGEST_KEY])
            openvino.serialize(model, graph, weights)
        except RuntimeError as error:
            raise OSError("OpenVINO could not save it") from error
