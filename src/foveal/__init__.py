"""Selective Kernel Networks and RFB Net: train, run, export and inspect them.

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import foveal` loads no PyTorch.
"""

import os

import lazy_loader

from foveal.errors import needing_torch

__version__ = "0.1.1"

# OpenVINO, NNCF, ONNX Runtime and the hub client send telemetry unless these are set before they are imported.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_getattr, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = needing_torch()(_getattr)
