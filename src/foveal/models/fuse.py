"""Exact rewrites for inference."""

import copy

import torch
from torch import nn

from foveal.models.folding import foldable_pairs, folded, remainder


@torch.no_grad()
def fuse(module: nn.Module) -> nn.Module:
    module = copy.deepcopy(module).eval()
    names = {layer: name for name, layer in module.named_modules()}
    for conv, norm in list(foldable_pairs(module)):
        conv.weight, conv.bias = map(nn.Parameter, folded(conv, norm))
        module.set_submodule(names[norm], remainder(norm))
    return module.eval().requires_grad_(False)
