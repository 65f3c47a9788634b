"""Run by torchrun for `test_distributed`, and alone for comparison: takes one gradient and saves it."""

import sys
from pathlib import Path

import torch

import foveal
from foveal import parallel
from foveal.models.store import open_model
from foveal.training import learner
from foveal.training.batches import Stream
from foveal.training.recipes import recipe_for


def gradient(model, data):
    network, card = open_model(Path(model))
    recipe = recipe_for(card, "default")
    student = learner.Learner(network, card, recipe, rate=0.01, finetune=False)
    student._view.eval()  # freezes BatchNorm
    stream = Stream(foveal.read_dataset(data).splits["train"], recipe.augment, batch=5, seed=0, detail=10**6)
    student.backward(stream.make(0, card.preprocessing.size, 0, student.device))
    return {name: weight.grad for name, weight in network.named_parameters()}


if __name__ == "__main__":
    learner.autocast = lambda device: torch.autocast(device.type, enabled=False)
    torch.save(gradient(*sys.argv[1:3]), f"{sys.argv[3]}/{parallel.rank()}-of-{parallel.world_size()}.pt")
