"""One training step: forward pass, loss, backward pass, optimiser and EMA."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from foveal import distributed
from foveal.amp import autocast
from foveal.compile.end_to_end import Normalise
from foveal.training.config import TrainConfig
from foveal.training.data_loader import Batch
from foveal.training.ema import ModelEma, ema_rate
from foveal.training.finetune import prepare_for_training
from foveal.training.losses import compute_loss
from foveal.training.optimisers import ScheduledOptimiser
from foveal.training.recipes import recipe_for

MAX_GRADIENT_NORM = 10.0


class Trainer:
    """A network with all that changes as it learns. The EMA is what gets validated and saved."""

    def __init__(self, network: nn.Module, config: TrainConfig, device: torch.device) -> None:
        self.device, self.recipe = device, recipe_for(config.card, config.recipe)
        self.network: nn.Module = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.normalise = Normalise(config.card).to(device)
        size = config.card.preprocessing.size if config.card.task == "classify" else (128, 128)
        self.forward = prepare_for_training(network, size, finetune=config.finetune, is_trained=config.is_trained)
        self.ema = ModelEma(network)
        self.optimiser = ScheduledOptimiser(network, self.recipe, config)
        if distributed.world_size() > 1:
            distributed.init_process_group()
            self.forward = DistributedDataParallel(self.forward, static_graph=True)  # which allows for unused layers
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()]

    def train_step(self, batch: Batch, step: int, progress: float) -> float | None:
        """Learn from a batch and return its loss. If that or a gradient is not finite, do nothing and return None."""
        statistics_before = self._flat_statistics()
        loss = self.compute_gradients(batch)
        max_norm = float("inf") if self.recipe.paper else MAX_GRADIENT_NORM
        gradient_norm = nn.utils.clip_grad_norm_(self._weights, max_norm)
        is_finite = bool(loss.isfinite() & gradient_norm.isfinite() & self._flat_statistics().isfinite().all())
        if not all(distributed.all_gather(is_finite)):
            sizes = [buffer.numel() for buffer in self._statistics]
            for buffer, before in zip(self._statistics, statistics_before.split(sizes or 1), strict=False):
                buffer.copy_(before.view(buffer.shape))
            return None
        loss_value = float(loss)
        self.optimiser.step(step, progress)
        self.ema.update(1.0 if self.recipe.paper else ema_rate(step))  # the papers use no EMA
        return loss_value

    def compute_gradients(self, batch: Batch) -> Tensor:
        """Leave the gradient of all processes' joined batch in the weights. Returns this one's estimate of the loss."""
        for weight in self._weights:
            weight.grad = None
        images, targets = batch.images.to(self.device), batch.targets.to(self.device)
        with autocast(self.device):
            output = self.forward(self.normalise(images))
        total, divisor = compute_loss(self.network, output, targets, self.recipe)
        if distributed.world_size() > 1:
            torch.distributed.all_reduce(divisor)
        loss = total * (distributed.world_size() / divisor.clamp(min=1))  # the processes' gradients get averaged
        loss.backward()
        return loss.detach()

    def synchronise_ema(self) -> None:
        """Give every process the first one's BatchNorm statistics."""
        if distributed.world_size() > 1:
            for buffer in self.ema.module.buffers():
                torch.distributed.broadcast(buffer, 0)

    def state_dict(self) -> dict[str, Tensor]:
        parts = {
            "network": self.network.state_dict(),
            "average": self.ema.state_dict(),
            "optimiser": self.optimiser.state_dict(),
        }
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(part("network/"))
        weights = {name: tensor for name, tensor in part("network/").items() if tensor.is_floating_point()}
        self.ema.module.load_state_dict(weights | part("average/"), strict=False)  # the EMA counts no batches
        self.optimiser.load_state_dict(part("optimiser/"))

    def _flat_statistics(self) -> Tensor:
        """A copy of the BatchNorm statistics, which the forward pass changes."""
        return torch.cat([torch.zeros(0, device=self.device), *(buffer.flatten() for buffer in self._statistics)])
