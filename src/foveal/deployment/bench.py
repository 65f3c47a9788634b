"""`foveal bench`: a model's speed on this machine, from image file to result."""

import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Any

from foveal.card import SizeLike
from foveal.data.images import drawn_image
from foveal.data.sources import expand
from foveal.deployment.timing import Contender, Work, compare
from foveal.errors import UsageError
from foveal.files import StrPath
from foveal.models.locate import is_export, locate, looks_like_a_name, stored_weights
from foveal.progress import say
from foveal.runtime.model import Backend, load
from foveal.runtime.saving import save_image

PHOTOS = 16


def bench(
    model: StrPath, *sources: StrPath, size: SizeLike | None = None, backend: Backend = "auto"
) -> list[dict[str, Any]]:
    """Time each back end that can run the model, in turn. Returns a row for each, as `timing.compare` does.

    Args:
        model: As for `load`. A registry name whose weights are not at hand is timed with random ones.
        sources: Images to time on. By default, drawn ones of 640x480.
    """
    with tempfile.TemporaryDirectory() as scratch:
        path = _weights(model, Path(scratch))
        photos = [item.source for item in expand(sources) if item.kind == "image"] if sources else _drawn(Path(scratch))
        if not photos:
            raise UsageError("`foveal bench` times images, not videos. Give some, or none.")
        photos = (photos * PHOTOS)[:PHOTOS]
        backends = _backends(path) if backend == "auto" else [backend]
        load(path, backend=backends[0], size=size)(list(photos))  # so that a bad input fails here, with its own message
        say(f"Timing {', '.join(backends)} in turn.")
        return compare([contender(name, path, size=size, backend=name) for name in backends], photos)


def contender(name: str, model: StrPath, **options: Any) -> Contender:
    """One of foveal's models, to be timed. The options are `load`'s."""
    return Contender(name, f"{__name__}:work", {"model": os.fspath(model), **options})


def work(model: str, **options: Any) -> Work:
    """What is timed: the calls that a user makes."""
    loaded = load(model, **options)
    return lambda photos: loaded(photos[0]) if len(photos) == 1 else loaded(list(photos))


def _weights(model: StrPath, scratch: Path) -> Path:
    if not looks_like_a_name(model) or stored_weights(str(model)).is_file():
        return locate(model)
    from foveal.models.store import save_model, untrained

    save_model(*untrained(str(model)), scratch / "model.safetensors")
    return scratch / "model.safetensors"


def _drawn(scratch: Path) -> list[str]:
    paths = [scratch / f"{seed}.jpg" for seed in range(PHOTOS)]
    for seed, path in enumerate(paths):
        save_image(drawn_image((640, 480), seed), path)
    return list(map(str, paths))


def _backends(path: Path) -> list[Backend]:
    backends: list[Backend] = ["openvino"]
    if path.suffix.lower() != ".xml" and importlib.util.find_spec("onnxruntime"):
        backends.append("onnxruntime")
    return backends if is_export(path) else [*backends, "torch"]
