"""Selective Kernel Networks and RFB Net: train, run, export and inspect them.

Every name is imported on first use, so `import foveal` loads no PyTorch.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.1.1"

# OpenVINO, NNCF, ONNX Runtime and the hub client read these once, when they are imported.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from foveal import nn as nn
    from foveal.data.check import check as check
    from foveal.data.read import read_dataset as read_dataset
    from foveal.deployment.bench import bench as bench
    from foveal.deployment.export import export as export
    from foveal.errors import FovealError as FovealError
    from foveal.evaluation.evaluate import evaluate as evaluate
    from foveal.inspection.inspect import inspect as inspect
    from foveal.models.fuse import fuse as fuse
    from foveal.models.importers import import_checkpoint as import_checkpoint
    from foveal.models.selective import selective as selective
    from foveal.models.store import create as create
    from foveal.results import Classification as Classification
    from foveal.results import Detections as Detections
    from foveal.runtime.draw import draw as draw
    from foveal.runtime.model import load as load
    from foveal.runtime.predict import predict as predict
    from foveal.runtime.predict import stream as stream
    from foveal.training.train import train as train

_HOMES = {
    "Classification": "results",
    "Detections": "results",
    "FovealError": "errors",
    "bench": "deployment.bench",
    "check": "data.check",
    "create": "models.store",
    "draw": "runtime.draw",
    "evaluate": "evaluation.evaluate",
    "export": "deployment.export",
    "fuse": "models.fuse",
    "import_checkpoint": "models.importers",
    "inspect": "inspection.inspect",
    "load": "runtime.model",
    "predict": "runtime.predict",
    "read_dataset": "data.read",
    "selective": "models.selective",
    "stream": "runtime.predict",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("foveal.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'foveal' has no attribute {name!r}")
    return getattr(importlib.import_module(f"foveal.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "nn"]
