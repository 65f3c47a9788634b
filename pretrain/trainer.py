"""Trains several detectors at once on the same batches, with an optional teacher. On a GPU a step is one CUDA graph."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.amp import has_bfloat16
from foveal.models.compact import CompactDetector
from foveal.models.detector import DetectorOutput
from foveal.models.dinov2 import TOKEN_WIDTH
from foveal.seeding import seeded
from foveal.training.ema import ModelEma
from foveal.training.targets import Objects
from pretrain.loader import DeviceLoader
from pretrain.losses import Outputs, detection_loss, feature_loss, prediction_loss
from pretrain.optimiser import Optimiser

CLOSE_MOSAIC = 0.88
"""The progress at which mosaics and mixup stop."""


@dataclass(frozen=True)
class TrainConfig:
    """`backbone_lr` is a fraction of `lr`. The `distil_` values weigh the teacher's losses against the labels'."""

    lr: float = 0.02
    backbone_lr: float = 0.25
    weight_decay: float = 0.03
    distil_predictions: float = 0.0
    distil_neck: float = 0.0
    distil_tokens: float = 0.0


class Network(nn.Module):
    """A detector at one input size that also returns its inner maps."""

    def __init__(self, detector: CompactDetector, side: int, device: torch.device) -> None:
        super().__init__()
        self.detector, self.side = detector.to(device, memory_format=torch.channels_last).eval(), side
        with torch.no_grad():
            self.priors = detector(torch.zeros(1, 3, side, side, device=device)).priors
        self.mixed = has_bfloat16(device)  # torch.compile cannot trace this question

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.priors.device.type, torch.bfloat16, self.mixed)

    def forward(self, images: Tensor) -> Outputs:
        backbone = self.detector.backbone(images)
        neck = self.detector.neck(backbone)
        levels = [head(features) for head, features in zip(self.detector.heads, neck, strict=True)]
        offsets, logits = (torch.cat([level.flatten(1, 2) for level in each], 1) for each in zip(*levels, strict=True))
        return Outputs(self.detector.boxes(DetectorOutput(offsets, logits, self.priors)), logits, backbone, neck)


class Adapters(nn.Module):
    """Predict the teacher's maps from a student's. They are dropped after training."""

    def __init__(self, student: CompactDetector, teacher: CompactDetector) -> None:
        super().__init__()
        widths = [[tower.conv.out_channels for tower in each.towers] for each in (student, teacher)]
        self.neck = nn.ModuleList(nn.Conv2d(ours, theirs, 1) for ours, theirs in zip(*widths, strict=True))
        self.middle, self.coarse = (nn.Conv2d(width, 512, 1) for width in student.backbone.channels[1:])
        self.out = nn.Sequential(nn.BatchNorm2d(512), nn.ReLU(), nn.Conv2d(512, TOKEN_WIDTH, 1))

    def tokens(self, backbone: Sequence[Tensor]) -> Tensor:
        return self.out(self.middle(backbone[1]) + functional.interpolate(self.coarse(backbone[2]), scale_factor=2))


class Student:
    """A network that learns, with its optimiser and its EMA, which is what gets saved."""

    def __init__(
        self, detector: CompactDetector, side: int, config: TrainConfig, device: torch.device, teacher: Network | None
    ) -> None:
        self.config = config
        self.network = Network(detector, side, device)
        self.ema = ModelEma(self.network)
        self.parts = nn.ModuleList([self.network, *([Adapters(detector, teacher.detector)] if teacher else [])])
        self.parts.to(device, memory_format=torch.channels_last).train()
        is_frozen = not all(weight.requires_grad for weight in detector.backbone.parameters())
        pretrained = set() if is_frozen else set(detector.backbone.parameters())
        peaks = {
            weight: config.lr * (config.backbone_lr if weight in pretrained else 1)
            for weight in self.parts.parameters()
            if weight.requires_grad
        }
        self.optimiser = Optimiser(peaks, set(detector.heads.parameters()), weight_decay=config.weight_decay)
        self.losses = torch.zeros(4, device=device)  # running means: labels, predictions, neck, tokens
        self.stream = torch.cuda.Stream() if device.type == "cuda" else None

    def compute_losses(self, images: Tensor, targets: Objects, taught: Outputs | None) -> tuple[Tensor, Tensor]:
        """The weighted sum of the losses, and each of them."""
        with self.network.autocast():
            outputs = self.network(images)
            if taught:
                adapters = self.parts[1]
                neck = [adapter(features) for adapter, features in zip(adapters.neck, outputs.neck, strict=True)]
                tokens = adapters.tokens(outputs.backbone)
        total = labels = detection_loss(outputs, self.network.priors, targets)
        if not taught:
            return total, labels.detach().repeat(4)
        predictions = prediction_loss(outputs, taught)
        features = sum(map(feature_loss, neck, taught.neck, strict=True)) / len(neck)
        semantics = feature_loss(tokens, taught.backbone[1][:, -TOKEN_WIDTH:])  # the last block's
        total = total + self.config.distil_predictions * predictions + self.config.distil_neck * features
        total = total + self.config.distil_tokens * semantics
        return total, torch.stack([labels, predictions, features, semantics]).detach()

    def step(self, images: Tensor, targets: Objects, taught: Outputs | None, schedule: Tensor) -> None:
        lr_factor, ema_rate = schedule
        self.parts.zero_grad()
        total, losses = self.compute_losses(images, targets, taught)
        total.backward()
        self.optimiser.step(lr_factor)
        self.ema.update(ema_rate)
        self.losses.lerp_(losses, 0.05)

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes."""
        weights = [weight.detach() for weight in self.parts.parameters() if weight.requires_grad]
        return [*weights, *self.parts.buffers(), *self.ema.state_dict().values(), *self.optimiser.state(), self.losses]


def lr_schedule(progress: float) -> float:
    """Warm-up, a plateau, then a linear decay."""
    return min(0.02 + progress / 0.03, 1, 0.005 + (1 - progress) / 0.8)


class Trainer:
    """Runs the steps of one stage."""

    def __init__(
        self, loader: DeviceLoader, students: Sequence[Student], teacher: Network | None, *, total_steps: int
    ) -> None:
        self.loader, self.students, self.teacher, self.total_steps = loader, students, teacher, total_steps
        self.schedule = torch.zeros(2, device=loader.device)  # the learning rate's factor, and the EMA's rate
        self.step_count = 0
        self.run_step: Callable[[], object] = self.step

    def prepare(self, *, compiled: bool) -> None:
        """Make the optimisers' state and, on a GPU, capture the step as a CUDA graph. The weights stay as they were."""
        if compiled:
            self.loader.images = torch.compile(self.loader.images, dynamic=False)
            self.teach = torch.compile(self.teach, dynamic=False)
            for student in self.students:
                student.compute_losses = torch.compile(student.compute_losses, dynamic=False)
        statistics = [(buffer, buffer.clone()) for student in self.students for buffer in student.parts.buffers()]
        if self.loader.device.type == "cuda":
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(2):
                    self.step()
            for student in self.students:
                student.parts.zero_grad()
            with torch.cuda.graph(graph, stream=stream):
                self.step()
            self.run_step = graph.replay
        self.run_step()  # with both rates at zero
        for buffer, before in statistics:
            buffer.copy_(before)
        for student in self.students:
            for tensor in [*student.optimiser.state(), student.losses]:
                tensor.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        tensors = [tensor for student in self.students for tensor in student.state()]
        return {str(index): tensor for index, tensor in enumerate(tensors)} | {"step": torch.tensor(self.step_count)}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Copy in place, since a CUDA graph holds the tensors' addresses."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(tensors[name])
        self.step_count = int(tensors["step"])

    def teach(self, images: Tensor) -> Outputs:
        with torch.no_grad(), self.teacher.autocast():
            return self.teacher(images)

    def step(self) -> None:
        layout = self.loader.sample()
        sides = {each.side for each in [self.teacher, *(student.network for student in self.students)] if each}
        images = {side: self.loader.images(layout, side) for side in sides}
        targets = self.loader.targets(layout)
        taught = self.teach(images[self.teacher.side]) if self.teacher else None
        streams = [student.stream for student in self.students if student.stream]
        for stream in streams:  # each student has its own stream, so that their small kernels overlap
            stream.wait_stream(torch.cuda.current_stream())
        for student in self.students:
            with torch.cuda.stream(student.stream) if student.stream else nullcontext():
                student.step(images[student.network.side], targets, taught, self.schedule)
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)

    def train(self, steps: int) -> None:
        """Take so many steps, or the rest. Their random draws follow from the first one's number."""
        with seeded(self.step_count, self.loader.device):
            for _ in range(min(steps, self.total_steps - self.step_count)):
                progress = self.step_count / self.total_steps
                self.schedule.copy_(torch.tensor([lr_schedule(progress), 20 / (20 + self.step_count)]))
                self.loader.strong.fill_(progress < CLOSE_MOSAIC)
                self.run_step()
                self.step_count += 1
