"""Downloads from the Hugging Face hub. Weights that cannot be had are an error, never a random start."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from foveal.caller import option
from foveal.errors import FovealError, first_line
from foveal.models.backbones import timm_model
from foveal.models.dinov2 import DINOV2
from foveal.progress import log, quiet

DINOV2_SHA256 = "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
"""foveal-l's neck was trained on the features of exactly these weights."""
_CONNECT = "Connect to huggingface.co, or point HF_HOME at a copy of its cache"


def pretrained_timm_model(name: str, **options: Any) -> nn.Module:
    """One of timm's networks with its ImageNet weights. The options are `timm.create_model`'s."""
    with _downloading(name, f"{_CONNECT}. To train from scratch, use {option('pretrained', False)}"):
        return timm_model(name, pretrained=True, **options)


def dinov2_state_dict() -> dict[str, Tensor]:
    """DINOv2-S's weights, checked against their checksum. The hub is only asked if its cache lacks them."""
    import huggingface_hub

    repository, name = f"timm/{DINOV2}", "model.safetensors"
    with _downloading(DINOV2, _CONNECT):
        path = huggingface_hub.try_to_load_from_cache(repository, name)
        if not isinstance(path, str):
            log("Downloading DINOv2-S (88 MB). That happens once.")
            path = huggingface_hub.hf_hub_download(repository, name)
        content = Path(path).read_bytes()
    if hashlib.sha256(content).hexdigest() != DINOV2_SHA256:
        raise FovealError(
            f"{Path(path).resolve()}: these are not the DINOv2 weights that foveal-l needs, since their checksum "
            "differs. Delete the file to download it again."
        )
    return safetensors.torch.load(content)


@contextmanager
def _downloading(name: str, cure: str) -> Iterator[None]:
    try:
        with quiet("timm", "huggingface_hub"):
            yield
    except FovealError:
        raise
    except Exception as error:  # the hub client raises its own errors and those of its HTTP library
        reason = first_line(error).partition(". ")[0]
        raise FovealError(f"{name}: its weights cannot be downloaded ({reason}). {cure}.") from error
