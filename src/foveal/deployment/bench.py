"""`foveal bench`: a model's speed on this machine, from image file to result."""

import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Any

from foveal.caller import verb
from foveal.card import SizeLike
from foveal.data.images import encode_image, synthetic_image
from foveal.data.sources import SourceLike, image_paths
from foveal.deployment.timing import Contender, Timing, Work, compare
from foveal.errors import UsageError, needing_torch
from foveal.files import MODEL_FILE, StrPath
from foveal.progress import log
from foveal.runtime.load import Backend, load
from foveal.weights.resolve import ModelLike, ModelRef, resolve

PHOTO_COUNT = 16


@needing_torch()
def bench(
    model: ModelLike,
    *sources: SourceLike,
    size: SizeLike | None = None,
    backend: Backend = "auto",
    device: str = "auto",
    threads: int | None = None,
) -> list[Timing]:
    """Time a model from image file to result. Each back end runs in a process of its own, and they take turns.

    Args:
        model: As for `load`. A name whose weights are not on this machine is timed with random ones.
        *sources: Images, folders or globs to time on. By default, synthetic images of 640x480.
        size: The network's input, in place of the card's.
        backend: By default, each one that can run the model.
        device, threads: As for `load`.

    Returns:
        A timing for each back end.

    Raises:
        FovealError: The model or an image cannot be read.

    Example:
        >>> (timing,) = foveal.bench("run", "photo.jpg", backend="openvino")
        >>> timing["ms"] > 0
        True
    """
    ref = resolve(model)
    with tempfile.TemporaryDirectory() as scratch:
        if ref.module is not None:
            from foveal.deployment.export import export

            ref = resolve(export(ref.module, out=Path(scratch, "model.onnx"), size=size))
        elif ref.architecture and not ref.is_on_disk:
            ref = resolve(_save_random_weights(ref.architecture, Path(scratch)))
        model = ref.name if ref.tag else str(ref.path)
        photos = image_paths(sources) if sources else _save_synthetic_images(Path(scratch))
        if not photos:
            raise UsageError(f"{verb('bench')} times images, not videos. Give some, or none.")
        photos = (photos * PHOTO_COUNT)[:PHOTO_COUNT]
        backends = [backend] if backend != "auto" else _usable_backends(ref) if device in ("auto", "cpu") else ["torch"]
        options = {"size": size, "device": device, "threads": threads}
        make_work(model, backend=backends[0], **options)(photos)  # a bad input fails here, with its own message
        log(f"Timing {', '.join(backends)} in turn.")
        return compare([contender(name, model, backend=name, **options) for name in backends], photos)


def contender(name: str, model: StrPath, **options: Any) -> Contender:
    """One of foveal's models, to be timed. The options are `load`'s."""
    return Contender(name, f"{__name__}:make_work", {"model": os.fspath(model), **options})


def make_work(model: str, **options: Any) -> Work:
    """What is timed: the calls that a user makes."""
    loaded = load(model, **options)
    return lambda photos: loaded(photos[0]) if len(photos) == 1 else loaded(list(photos))


def _save_random_weights(architecture: str, folder: Path) -> Path:
    from foveal.weights.networks import random_network, save_network

    save_network(*random_network(architecture), folder / MODEL_FILE)
    return folder / MODEL_FILE


def _save_synthetic_images(folder: Path) -> list[str]:
    paths = [folder / f"{seed}.jpg" for seed in range(PHOTO_COUNT)]
    for seed, path in enumerate(paths):
        path.write_bytes(encode_image(synthetic_image((640, 480), seed), path.name))
    return list(map(str, paths))


def _usable_backends(ref: ModelRef) -> list[Backend]:
    backends: list[Backend] = ["openvino"]
    is_openvino_export = ref.export_path and ref.export_path.suffix.lower() == ".xml"
    if not is_openvino_export and importlib.util.find_spec("onnxruntime"):
        backends.append("onnxruntime")
    has_network = not ref.export_path and not ref.read().card.is_custom and importlib.util.find_spec("torch")
    return [*backends, "torch"] if has_network else backends
