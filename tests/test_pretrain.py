"""The recipe of the shipped weights, at a tiny size, with random backbones and a stand-in for DETR."""

import sys

import pytest
import torch
import torchvision.ops
from support import ROOT, read_card, shapes

from foveal.models.registry import build, new_card
from foveal.training.targets import Objects

sys.path.insert(0, str(ROOT))
from pretrain import recipe, teachers
from pretrain.nms import nms
from pretrain.photos import Photo, padded_labels
from pretrain.sources import Source, Sources
from pretrain.trainer import TrainConfig, Trainer


def test_batched_nms_equals_torchvisions():
    corners = torch.rand(2, 60, 2) / 2
    found = Objects(torch.cat([corners, corners + 0.3], 2), torch.randint(2, (2, 60)), torch.rand(2, 60))
    for row, scores in enumerate(nms(found, iou=0.5, limit=60).weights):
        kept = torchvision.ops.batched_nms(found.boxes[row], found.weights[row], found.class_ids[row], 0.5)
        assert scores[scores > 0].tolist() == found.weights[row, kept].tolist()


def test_teachers_label_only_the_classes_that_people_did_not():
    photo = Photo("a.jpg", (9, 9), [0], [(0, 0, 0.5, 0.5)], [0], [1.0], [False])
    boxes = torch.tensor([[[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [0, 0, 0.5, 0.5], [0, 0.5, 0.5, 1]]])
    found = Objects(boxes, torch.tensor([[0, 7, 8, 9]]), torch.tensor([[0.9, 0.8, 0.7, 0.1]]))
    (labelled,) = teachers.with_labels([photo], found)
    assert (labelled.class_ids, labelled.confidences) == ([0, 7], [1.0, 0.8])


def test_a_stopped_recipe_resumes_to_the_same_files(tmp_path, monkeypatch):
    shapes(tmp_path / "labelled", "detect", train=4, val=2)
    for file in tmp_path.glob("labelled/*/*.xml"):
        file.write_text(file.read_text().replace("disc", "frisbee").replace("square", "sofa"))
    shapes(tmp_path / "plain", "classify", train=2)
    sources = Sources("labelled", [Source("labelled", "Shapes", labelled=True), Source("plain", "More shapes")])
    distilled = TrainConfig(distil_predictions=1, distil_neck=1, distil_tokens=1)
    stages = [recipe.Stage({name: (64, distilled)}, 2, 2, mosaic=0.5, mixup=0.5) for name in ("foveal-l", "foveal-n")]
    settings = recipe.Settings(*stages, labelling_sides=(64, 96), distilling_side=64, checkpoint_steps=1)
    small = {"widths": [16, 16, 16], "depths": [1, 1, 1]}
    for module in ("recipe", "shipping"):
        monkeypatch.setattr(f"pretrain.{module}.new_card", lambda name, classes: new_card(name, classes, **small))
    monkeypatch.setattr(recipe, "build_pretrained", lambda card: (build(card), card))

    def run(work):
        device = torch.device("cpu")
        recipe.Recipe(tmp_path, sources, tmp_path / work, settings, device).run(
            lambda: lambda photos, _: padded_labels(photos)
        )
        return (tmp_path / work / "foveal-n.safetensors").read_bytes()

    whole, train = run("whole"), Trainer.train
    (tmp_path / "stopped").mkdir()
    for file in ("labels-detr", "foveal-l", "labels-fused"):
        (tmp_path / f"stopped/{file}.safetensors").symlink_to(tmp_path / f"whole/{file}.safetensors")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trainer, "train", lambda self, steps: sys.exit() if self.step_count else train(self, steps))
        run("stopped")
    assert run("stopped") == whole
    assert "More shapes" in read_card(tmp_path / "whole/foveal-n.safetensors").licence
