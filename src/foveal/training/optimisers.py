"""The optimisers: the papers' SGD, and by default Muon for dense kernels with AdamW for the rest."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from foveal.models.detector import Detector
from foveal.training.config import TrainConfig
from foveal.training.finetune import backbone_of
from foveal.training.muon import Muon, suits_muon
from foveal.training.recipes import Recipe
from foveal.weights.transfer import class_head_names

BACKBONE_LR_RATIO, ADAMW_LR_RATIO = 0.07, 0.2
TRAINED_NECK_LR_RATIO = 0.27
"""The backbone's ratio where the neck is trained too, and so has a lower learning rate itself."""
BACKBONE_UPDATE_INTERVAL = 4
"""A pretrained backbone's kernels move at every fourth step, by four steps' worth, since Muon's update is costly."""


class ScheduledOptimiser:
    """A recipe's optimisers with its learning rate schedule. Each parameter group has its own `peak_lr`."""

    def __init__(self, network: nn.Module, recipe: Recipe, config: TrainConfig) -> None:
        self._network, self._lr_schedule = network, recipe.lr_schedule
        if recipe.paper:
            self._optimisers = _sgd(network, config.lr, recipe.paper.weight_decay)
        else:
            self._optimisers = _muon_and_adamw(network, config)

    def step(self, step: int, progress: float) -> None:
        factor = self._lr_schedule(progress, step)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                interval = group.get("update_interval", 1)
                group["lr"] = 0 if step % interval else interval * factor * group["peak_lr"]
            optimiser.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Tensors named `parameter/key`, such as `stem.conv.weight/momentum`."""
        return {
            f"{name}/{key}": value
            for name, weight in self._network.named_parameters()
            for optimiser in self._optimisers
            for key, value in optimiser.state.get(weight, {}).items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        owners = {
            weight: optimiser
            for optimiser in self._optimisers
            for group in optimiser.param_groups
            for weight in group["params"]
        }
        for name, tensor in tensors.items():
            parameter, key = name.split("/")
            weight = self._network.get_parameter(parameter)
            if weight in owners:  # which weights are frozen depends on the device
                like = weight if tensor.shape == weight.shape else tensor
                owners[weight].state[weight][key] = torch.empty_like(like, device=weight.device).copy_(tensor)


def _muon_and_adamw(network: nn.Module, config: TrainConfig) -> list[Optimizer]:
    lr, finetune = config.lr, config.finetune
    backbone_lr = lr * (TRAINED_NECK_LR_RATIO if config.is_trained else BACKBONE_LR_RATIO)
    class_head = {network.get_parameter(name) for name in class_head_names(network)}
    heads = set(network.heads.parameters()) if isinstance(network, Detector) else class_head
    pretrained = set(backbone_of(network).parameters()) - class_head if finetune else set()
    muon_groups, adamw_groups = [], []
    for is_pretrained in (False, True):
        weights = [
            each for each in network.parameters() if each.requires_grad and (each in pretrained) == is_pretrained
        ]
        kernels = dict.fromkeys(weight for weight in weights if suits_muon(weight) and weight not in heads)
        others = [weight for weight in weights if weight not in kernels]
        peak_lr = backbone_lr if is_pretrained else lr
        interval = BACKBONE_UPDATE_INTERVAL if is_pretrained else 1
        muon_groups.append(
            {"params": list(kernels), "peak_lr": peak_lr, "weight_decay": 0.01, "update_interval": interval}
        )
        adamw_groups.append({"params": others, "peak_lr": peak_lr * ADAMW_LR_RATIO})
    return [Muon(muon_groups), torch.optim.AdamW(adamw_groups, betas=(0.9, 0.99), weight_decay=0, fused=True)]


def _sgd(network: nn.Module, lr: float, weight_decay: float) -> list[Optimizer]:
    """The detectors' authors decay every weight, and the classifiers' only the kernels."""
    kernels = [weight for weight in network.parameters() if weight.ndim > 1]
    others = [weight for weight in network.parameters() if weight.ndim <= 1]
    groups = [
        {"params": kernels, "peak_lr": lr, "weight_decay": weight_decay},
        {"params": others, "peak_lr": lr, "weight_decay": weight_decay if isinstance(network, Detector) else 0},
    ]
    return [torch.optim.SGD(groups, momentum=0.9)]
