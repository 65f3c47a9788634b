"""A training step of SKNet-50 on 16 images: foveal's, and timm's network in an eager SGD loop."""

import os
from contextlib import ExitStack
from pathlib import Path

import torch

BATCH = 16
SETTINGS = ExitStack()
"""What `foveal.train` would hold for the length of a run."""


def ours():
    from foveal.training.allocator import keeping_freed_memory
    from foveal.training.config import TrainConfig
    from foveal.training.data_loader import Batch
    from foveal.training.trainer import Trainer
    from foveal.weights.networks import random_network

    SETTINGS.enter_context(keeping_freed_memory())
    network, card = random_network("sknet50")
    unused = {"epochs": 1, "minutes": None, "seed": 0, "data_digest": ""}
    config = TrainConfig(card=card, recipe="paper", batch_size=BATCH, lr=1e-3, finetune=False, **unused)
    trainer = Trainer(network, config, torch.device("cpu"))
    batch = Batch(torch.randint(256, (BATCH, 224, 224, 3), dtype=torch.uint8), torch.zeros(BATCH, dtype=torch.long), [])
    return lambda _: trainer.train_step(batch, 0, 0)


def theirs():
    import timm

    network, images = timm.create_model("skresnext50_32x4d"), torch.randn(BATCH, 3, 224, 224)
    optimiser = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9, weight_decay=1e-4)

    def step(_):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images), torch.zeros(BATCH, dtype=torch.long)).backward()
        optimiser.step()

    return step


if __name__ == "__main__":
    from foveal.deployment.timing import Contender, compare

    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    contenders = [Contender("foveal", "training_step:ours", {}), Contender("timm", "training_step:theirs", {})]
    for row in compare(contenders, [""], rounds=2):
        print(f"{row['name']}: {row['ms']:.0f} ms, quartiles {row['ms_quartiles']}, {row['peak_mb']} MB")
