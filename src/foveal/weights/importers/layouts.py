"""How other projects name the weights of these networks."""

import re
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

StateDict = Mapping[str, Tensor]
Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_BLOCK: list[Rule] = [(r"\.bn\.", ".norm."), (r"\.ConvLinear\.", ".project."), (r"\.branch(\d)\.", r".branches.\1.")]
_SEPARABLE_PARTS = {"0": "0.conv", "1": "0.norm", "3": "1.conv", "4": "1.norm"}
_SEPARABLE: list[Rule] = [
    (r"^backbone\.0\.0\.", "backbone.0.conv."),
    (r"^backbone\.0\.1\.", "backbone.0.norm."),
    (r"^(backbone\.\d+)\.([0134])\.", lambda match: f"{match[1]}.{_SEPARABLE_PARTS[match[2]]}."),
]


def _rename(weights: StateDict, rules: Sequence[Rule]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def from_rfbnet(weights: StateDict) -> dict[str, Tensor]:
    """RFB Net's authors' networks, turned from BGR input to RGB."""
    mobile = "base.0.0.weight" in weights
    blocks = len({name.split(".")[1] for name in weights if re.match(r"extras\.\d+\.ConvLinear", name)})

    def extra(match: re.Match[str]) -> str:
        # They list blocks and single layers; we list stages, and MobileNet's own end is a stage too.
        index = int(match[1])
        if index < blocks:
            return f"extras.{index + mobile}."
        stage, layer = divmod(index - blocks, 2)
        return f"extras.{blocks + mobile + stage}.{layer}."

    rules: list[Rule] = [
        (r"^base\.", "backbone."),
        (r"^Norm\.", "side."),
        (r"^reduce\.", "context.fine."),
        (r"^up_reduce\.", "context.coarse."),
        (r"^loc\.(\d)\.", r"heads.\1.offsets."),
        (r"^conf\.(\d)\.", r"heads.\1.logits."),
        (r"^extras\.(\d+)\.", extra),
    ]
    for block in {name.rpartition(".ConvLinear")[0] for name in weights if ".ConvLinear" in name}:
        if f"{block}.branch0.0.conv.weight" not in weights:  # its branches are numbered from 1
            rules.insert(0, (rf"^({re.escape(block)}\.branch)(\d)", lambda match: f"{match[1]}{int(match[2]) - 1}"))
    renamed = _rename(weights, rules + _BLOCK + _SEPARABLE)
    first = "backbone.0.conv.weight" if mobile else "backbone.0.weight"
    if first in renamed and renamed[first].ndim == 4:
        renamed[first] = renamed[first].flip(1)
    return renamed


def from_ultralight(weights: StateDict) -> dict[str, Tensor]:
    rules: list[Rule] = [
        (r"^base_net\.", "backbone."),
        (r"^extras\.0\.", "extra."),
        (r"^regression_headers\.(\d)\.", r"heads.\1.offsets."),
        (r"^classification_headers\.(\d)\.", r"heads.\1.logits."),
    ]
    return _rename(weights, rules + _BLOCK + _SEPARABLE)


def from_timm(weights: StateDict) -> dict[str, Tensor]:
    return _rename(
        weights,
        [
            (r"^conv1\.", "stem.conv."),
            (r"^bn1\.", "stem.norm."),
            (r"^fc\.", "classifier."),
            (r"^layer(\d)\.", lambda match: f"stages.{int(match[1]) - 1}."),
            (r"\.conv(\d)\.", lambda match: f".body.{int(match[1]) - 1}."),
            (r"\.downsample\.0\.", ".shortcut.conv."),
            (r"\.downsample\.1\.", ".shortcut.norm."),
            (r"\.paths\.", ".branches."),
            (r"\.attn\.fc_reduce\.", ".merge.gate.squeeze.conv."),
            (r"\.attn\.bn\.", ".merge.gate.squeeze.norm."),
            (r"\.attn\.fc_select\.", ".merge.gate.select."),
            (r"\.bn\.", ".norm."),
        ],
    )
