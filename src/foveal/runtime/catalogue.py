"""`foveal models`: the registry with sizes and costs. They are counted once, and cached."""

import json
from typing import Any

from foveal.runtime.cache import cached


def catalogue() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(cached("catalogue", _count))
    return rows


def _count() -> bytes:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from foveal.models.locate import SHIPPED
    from foveal.models.registry import ARCHITECTURES
    from foveal.models.store import create

    rows = []
    for name, row in ARCHITECTURES.items():
        width, height = row.preprocessing.size
        with torch.device("meta"), torch.no_grad():
            network = create(name).eval()
            with FlopCounterMode(display=False) as counter:
                network(torch.zeros(1, 3, height, width))
        downloaded = "ImageNet" if row.task == "classify" else "backbone"
        weights = "shipped" if any(SHIPPED.glob(f"{name}.*")) else downloaded if row.timm or row.imagenet else "none"
        rows.append(
            {
                "name": name,
                "task": row.task,
                "size": [width, height],
                "parameters": sum(parameter.numel() for parameter in network.parameters()),
                "gmac": round(counter.get_total_flops() / 2e9, 3),
                "weights": weights,
            }
        )
    return json.dumps(rows).encode()
