"""`foveal models`: the registry with sizes and costs. They are counted once, and cached."""

import json
from typing import Any

from foveal.cache import cached


def catalogue() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(cached("catalogue", _count))
    return rows


def _count() -> bytes:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from foveal.models.registry import ARCHITECTURES, build, new_card
    from foveal.weights.class_names import numbered
    from foveal.weights.pretrained import has_pretrained_backbone
    from foveal.weights.tags import TAGS

    rows = []
    for name, row in ARCHITECTURES.items():
        card = new_card(name, numbered(row.classes))
        width, height = row.preprocessing.size
        with torch.device("meta"), torch.no_grad():
            network = build(card).eval()
            with FlopCounterMode(display=False) as counter:
                network(torch.zeros(1, 3, height, width))
        tags = [tag for tag in TAGS if tag.architecture == name]
        if tags:
            weights = "ImageNet" if tags[0].timm else "shipped"
        else:
            weights = "backbone" if has_pretrained_backbone(card) else "none"
        rows.append(
            {
                "name": name,
                "task": row.task,
                "size": [width, height],
                "parameters": sum(parameter.numel() for parameter in network.parameters()),
                "gmac": round(counter.get_total_flops() / 2e9, 3),
                "weights": weights,
                "tags": [tag.name for tag in tags],
            }
        )
    return json.dumps(rows).encode()
