"""Run by torchrun for `test_distributed`, and alone for comparison: takes one gradient and saves it."""

import sys

import torch
from support import open_model

import foveal
from foveal import caller, distributed
from foveal.training import trainer
from foveal.training.config import TrainConfig
from foveal.training.data_loader import DataLoader


def gradient(model, data):
    network, card = open_model(model)
    unused = {"epochs": 1, "minutes": None, "data_digest": ""}
    config = TrainConfig(card=card, recipe="default", batch_size=5, lr=0.01, seed=0, finetune=False, **unused)
    learner = trainer.Trainer(network, config, torch.device("cpu"))
    learner.forward.eval()  # freezes BatchNorm
    loader = DataLoader(
        foveal.read_dataset(data).splits["train"],
        learner.recipe.transform,
        input_size=lambda _: card.preprocessing.size,
        batch_size=5,
        seed=0,
        has_boxes=True,
    )
    batch = loader.load(0, 0)
    learner.compute_gradients(batch)
    return {"images": len(batch.images), "gradients": {key: value.grad for key, value in network.named_parameters()}}


if __name__ == "__main__":
    trainer.autocast = lambda device: torch.autocast(device.type, enabled=False)
    with caller.as_command():
        torch.save(gradient(*sys.argv[1:3]), f"{sys.argv[3]}/{distributed.rank()}-of-{distributed.world_size()}.pt")
