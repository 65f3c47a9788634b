"""The recipe's stages. Each keeps its result in the work folder, and is passed over once that exists.

1. DETR labels the classes that people did not.
2. foveal-l learns from people's labels and DETR's.
3. DETR and foveal-l label the photos together.
4. foveal-s and foveal-n learn from those labels, and are distilled from foveal-l.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from foveal.evaluation.voc import best_f1_threshold
from foveal.models.compact import CompactDetector
from foveal.models.registry import new_card
from foveal.progress import log
from foveal.seeding import seeded
from foveal.training.targets import Objects, concatenate
from foveal.weights.class_names import COCO
from foveal.weights.model_file import read_model_file
from foveal.weights.networks import load_network, save_tensors
from foveal.weights.pretrained import build_pretrained
from pretrain import teachers
from pretrain.loader import DeviceLoader
from pretrain.photos import Photo, empty_pixels, read_pixels
from pretrain.scoring import detect_all, detect_with, voc07_map, voc_curves
from pretrain.shipping import save_shipped, shipped_card
from pretrain.sources import Sources, read_source, read_split
from pretrain.trainer import Network, Student, TrainConfig, Trainer

Labeller = Callable[[Sequence[Photo], Tensor], Objects]
"""From photos and their stored pixels to detections."""
CLASS_BIAS = -7.0
"""With 80 classes, the heads start from lower scores than for fine-tuning."""
_DISTILLED = {"distil_predictions": 1.0, "distil_neck": 6.0, "distil_tokens": 6.0}


@dataclass(frozen=True)
class Stage:
    """Detectors that learn together, on the same batches. Each has its input side and its settings."""

    models: Mapping[str, tuple[int, TrainConfig]]
    steps: int
    batch: int
    mosaic: float
    mixup: float


@dataclass(frozen=True)
class Settings:
    """The defaults are the settings of the shipped weights.

    Attributes:
        labelling_sides: foveal-l labels each photo at the first side, and its mirror image at the second.
        distilling_side: foveal-l's input while it teaches.
    """

    teacher: Stage = field(default_factory=lambda: Stage({"foveal-l": (384, TrainConfig())}, 9595, 64, 0.5, 0.05))
    students: Stage = field(
        default_factory=lambda: Stage(
            {
                "foveal-s": (320, TrainConfig(backbone_lr=0.1, **_DISTILLED)),
                "foveal-n": (224, TrainConfig(backbone_lr=0.15, **_DISTILLED)),
            },
            steps=11582,
            batch=96,
            mosaic=0.6,
            mixup=0.08,
        )
    )
    labelling_sides: tuple[int, int] = (384, 480)
    distilling_side: int = 320
    checkpoint_steps: int = 500
    compile: bool = False


class Recipe:
    """Holds every photo in the device's memory: 0.5 MB each."""

    def __init__(self, root: Path, sources: Sources, work: Path, settings: Settings, device: torch.device) -> None:
        self.work, self.settings, self.device = work, settings, device
        self.credits = list(dict.fromkeys(source.credit for source in sources.sources))
        self.photos, self.photo_weights = [], []
        for source in sources.sources:
            photos = read_source(root, source)
            log(f"{source.folder}: {len(photos)} photos.")
            self.photos += photos
            self.photo_weights += [source.weight] * len(photos)
        self.val_photos = read_split(root / sources.validation, "val")
        self.pixels = read_pixels(self.photos, empty_pixels(len(self.photos), device))
        self.val_pixels = read_pixels(self.val_photos, empty_pixels(len(self.val_photos), device))

    def run(self, load_detr: Callable[[], Labeller]) -> None:
        """Leave the three model files in the work folder."""
        detr = self._stored("detr", lambda: self._label(load_detr()))
        self._train("teacher", self.settings.teacher, detr, None)
        teacher = load_network(read_model_file(self.work / "foveal-l.safetensors")).to(self.device)
        fused = self._stored("fused", lambda: self._label_together(detr, teacher))
        distilling = Network(teacher, self.settings.distilling_side, self.device).requires_grad_(False)
        self._train("students", self.settings.students, fused, distilling)

    def _stored(self, name: str, make: Callable[[], Objects]) -> Objects:
        path = self.work / f"labels-{name}.safetensors"
        if not path.exists():
            save_tensors(make()._asdict(), {}, path)
        found = Objects(**safetensors.torch.load_file(path))
        if len(found.boxes) != len(self.photos):
            raise SystemExit(f"{self.work} was begun with other photos. Choose another work folder.")
        return found.to(self.device)

    def _label(self, labeller: Labeller) -> Objects:
        """Detections for every photo, with scores that are calibrated on the validation photos."""
        on_val = labeller(self.val_photos, self.val_pixels)
        log(f"A labeller scores VOC07 mAP {voc07_map(self.val_photos, on_val):.4f}.")
        return teachers.calibration(self.val_photos, on_val)(labeller(self.photos, self.pixels))

    def _label_together(self, detr: Objects, teacher: CompactDetector) -> Objects:
        votes = [detr]
        for side, mirrored in zip(self.settings.labelling_sides, (False, True), strict=True):
            detect = detect_with(teacher, side, mirrored=mirrored)
            votes.append(self._label(lambda _, pixels, detect=detect: detect_all(detect, pixels)))
        chunks = (slice(start, start + 500) for start in range(0, len(self.photos), 500))
        fused = (teachers.fuse_votes([vote.select(rows) for vote in votes], weights=(2, 1, 1)) for rows in chunks)
        return concatenate(fused, dim=0)

    def _train(self, name: str, stage: Stage, found: Objects, teacher: Network | None) -> None:
        if all((self.work / f"{model}.safetensors").exists() for model in stage.models):
            return
        photos = teachers.with_labels(self.photos, found)
        loader = DeviceLoader(self.pixels, photos, self.photo_weights, stage.batch, stage.mosaic, stage.mixup)
        students = {model: self._student(model, *settings, teacher) for model, settings in stage.models.items()}
        trainer = Trainer(loader, list(students.values()), teacher, total_steps=stage.steps)
        trainer.prepare(compiled=self.settings.compile)
        checkpoint = self.work / f"checkpoint-{name}.safetensors"
        if checkpoint.exists():
            trainer.load_state_dict(safetensors.torch.load_file(checkpoint))
        while trainer.step_count < stage.steps:
            trainer.train(self.settings.checkpoint_steps)
            save_tensors(trainer.state_dict(), {}, checkpoint)
            losses = {model: round(float(student.losses[0]), 3) for model, student in students.items()}
            log(f"Step {trainer.step_count} of {stage.steps}, losses {losses}.")
        for model, student in students.items():
            self._ship(model, student, stage)

    def _student(self, model: str, side: int, config: TrainConfig, teacher: Network | None) -> Student:
        with seeded(0):
            detector, _ = build_pretrained(new_card(model, COCO))
            for head in detector.heads:
                torch.nn.init.constant_(head.logits.bias, CLASS_BIAS)
            return Student(detector, side, config, self.device, teacher)

    def _ship(self, model: str, student: Student, stage: Stage) -> None:
        detector = student.ema.module.detector
        side = min(student.network.side, *new_card(model, COCO).preprocessing.size)  # the size that it runs at
        found = detect_all(detect_with(detector, side), self.val_pixels)
        score = round(voc07_map(self.val_photos, found), 4)
        conf = round(best_f1_threshold(voc_curves(self.val_photos, found)) or 0.3, 2)
        log(f"{model} scores VOC07 mAP {score}.")
        facts = {"steps": stage.steps, "batch": stage.batch, "images": len(self.photos), "validation": {"voc07": score}}
        card = shipped_card(model, asdict(student.config) | facts, conf, self.credits)
        save_shipped(detector, card, self.work / f"{model}.safetensors")
