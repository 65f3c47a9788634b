"""A network with all that changes as it learns, and the one training step."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from foveal import parallel
from foveal.card import Card
from foveal.models.detector import Detector
from foveal.models.device import autocast, best_device
from foveal.models.graph import Normalise
from foveal.training import losses
from foveal.training.batches import Batch
from foveal.training.optimisers import default_optimisers, paper_optimisers
from foveal.training.recipes import Recipe
from foveal.training.speed import training_view


class Learner:
    """Holds the weights, their moving `average`, which is what gets validated and saved, and the optimisers' state."""

    def __init__(self, network: nn.Module, card: Card, recipe: Recipe, *, rate: float, finetune: bool) -> None:
        self.device, self.recipe = best_device(), recipe
        self.network: nn.Module = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self._normalise = Normalise(card).to(self.device)
        self._view = training_view(network, finetune=finetune)
        if paper := recipe.published:
            self._optimisers = paper_optimisers(network, rate, paper.decay, decay_norms=card.task == "detect")
        else:
            self._optimisers = default_optimisers(network, rate, finetune=finetune)
        if parallel.world_size() > 1:
            parallel.join()
            self._view = DistributedDataParallel(self._view, static_graph=True)  # which allows for unused layers
        self._buffers, self._weights = list(network.buffers()), list(network.parameters())
        pairs = zip(_tensors(self.average), _tensors(network), strict=True)
        self._means, self._lives = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)

    def step(self, batch: Batch, step: int, progress: float) -> float | None:
        """Learn from a batch and return its loss. If that or a gradient is not finite, do nothing and return None."""
        before = [buffer.clone() for buffer in self._buffers]
        loss = self.backward(batch)
        norm = nn.utils.clip_grad_norm_(self._weights, float("inf") if self.recipe.published else 10.0, foreach=True)
        with torch.no_grad():
            statistics = torch.cat([loss.view(1), *(buffer.flatten() for buffer in self._buffers)])
            if not all(parallel.gather(bool(norm.isfinite() and statistics.isfinite().all()))):
                for buffer, value in zip(self._buffers, before, strict=True):
                    buffer.copy_(value)
                return None
            for optimiser in self._optimisers:
                for group in optimiser.param_groups:
                    every = group.get("every", 1)
                    group["lr"] = 0 if step % every else every * group["peak"] * self.recipe.pace(progress, step)
                optimiser.step()
            # The average spans about the last twentieth of the steps so far. The papers use none.
            torch._foreach_lerp_(
                self._means, self._lives, 1.0 if self.recipe.published else max(0.001, 20 / (20 + step))
            )
        return float(loss)

    def backward(self, batch: Batch) -> Tensor:
        """Leave the gradient of the joined batch's loss in the weights, and return this process's estimate of it."""
        self.network.zero_grad()
        with autocast(self.device):
            output = self._view(self._normalise(batch.images))
        total, count = self._loss(output, batch)
        if parallel.world_size() > 1:
            distributed.all_reduce(count)
        loss = total * (parallel.world_size() / count.clamp(min=1))  # the processes' gradients get averaged
        loss.backward()
        return loss.detach()

    def _loss(self, output: Any, batch: Batch) -> losses.Loss:
        if not isinstance(self.network, Detector):
            return losses.cross_entropy(output, batch.targets, self.recipe.smoothing)
        if self.network.background:
            return losses.multibox(self.network, output, batch.targets, self.recipe.overlap)
        return losses.aligned(self.network, output, batch.targets)

    def agree(self) -> None:
        """Give every process the first one's BatchNorm statistics."""
        for buffer in self.average.buffers() if parallel.world_size() > 1 else []:
            distributed.broadcast(buffer, 0)

    def state(self) -> dict[str, Tensor]:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"average/{name}": tensor for name, tensor in self.average.state_dict().items()}
        for name, weight in self.network.named_parameters():
            for optimiser in self._optimisers:
                tensors |= {f"optimiser/{name}/{key}": value for key, value in optimiser.state.get(weight, {}).items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for prefix, module in [("network/", self.network), ("average/", self.average)]:
            module.load_state_dict(
                {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
            )
        owners = {
            weight: each for each in self._optimisers for group in each.param_groups for weight in group["params"]
        }
        for name, tensor in tensors.items():
            if name.startswith("optimiser/"):
                _, parameter, key = name.split("/")
                if (weight := self.network.get_parameter(parameter)) in owners:
                    like = torch.empty_like(weight) if tensor.shape == weight.shape else tensor.to(self.device)
                    owners[weight].state[weight][key] = like.copy_(tensor)


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    return iter(module.state_dict().values())
