"""Finding the BatchNorms that can be folded into a convolution, and folding them."""

from collections import Counter
from collections.abc import Iterator

from torch import Tensor, fx, nn

from foveal.nn import RFB, SKConv
from foveal.nn.layers import BatchNorm, ConvNorm

# The only BatchNorms whose forward pass we know. timm's goes on to apply its `drop` and `act`.
_PLAIN_NORMS = (nn.BatchNorm2d, BatchNorm)
_TIMM_NORM = "BatchNormAct2d"


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_known = isinstance(m, nn.Conv2d | nn.BatchNorm2d | SKConv | RFB)
        return is_known or super().is_leaf_module(m, module_qualified_name)


def foldable_pairs(module: nn.Module) -> Iterator[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """Each convolution whose output goes to one BatchNorm and nowhere else, with that BatchNorm."""
    uses = Counter(child for _, child in module.named_modules(remove_duplicate=False))
    for conv, norm in _pairs(module):
        known = type(norm) in _PLAIN_NORMS or type(norm).__name__ == _TIMM_NORM
        plain = type(conv) is nn.Conv2d and not conv._forward_pre_hooks and not conv._forward_hooks
        if known and plain and uses[conv] == uses[norm] == 1:
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            if norm.running_var is not None:
                yield conv, norm


def _pairs(module: nn.Module) -> Iterator[tuple[nn.Module, nn.Module]]:
    if isinstance(module, ConvNorm):
        if hasattr(module, "norm"):
            yield module.conv, module.get_submodule("norm")
        return
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
        return
    attributes = set(vars(module))
    try:
        calls = [node for node in _Tracer().trace(module).nodes if node.op == "call_module"]
    except Exception:  # it branches on its input, or is only a container; its parts may still be traceable
        for child in module.children():
            yield from _pairs(child)
        return
    finally:
        for constant in set(vars(module)) - attributes:  # tracing leaves these behind
            delattr(module, constant)
    counts = Counter(node.target for node in calls)
    once = {target for target in counts if counts[target] == 1}
    for block in (module.get_submodule(str(target)) for target in counts):
        if isinstance(block, SKConv | RFB):
            yield from _pairs(block)
    for node in calls:
        user = next(iter(node.users), None)
        if user and len(node.users) == 1 and user.op == "call_module" and {node.target, user.target} <= once:
            yield module.get_submodule(str(node.target)), module.get_submodule(str(user.target))


def fold_batchnorm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The kernel and bias of the two as one convolution, by the running statistics. Gradients reach both."""
    assert norm.running_var is not None and norm.running_mean is not None
    gamma, beta = (norm.weight, norm.bias) if norm.affine else (1, 0)
    scale = (norm.running_var + norm.eps).rsqrt() * gamma
    conv_bias = 0 if conv.bias is None else conv.bias
    return conv.weight * scale.view(-1, 1, 1, 1), (conv_bias - norm.running_mean) * scale + beta


def after_folding(norm: nn.BatchNorm2d) -> nn.Module:
    """The layer that replaces a folded BatchNorm: timm's activation, or nothing."""
    return nn.Sequential(*norm.children()) if type(norm).__name__ == _TIMM_NORM else nn.Identity()
