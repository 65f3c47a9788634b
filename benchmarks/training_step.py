"""A training step of SKNet-50 on 16 images: foveal's, and timm's network in an eager SGD loop."""

import os
from pathlib import Path

import torch

BATCH = 16


def ours():
    from foveal.models.store import untrained
    from foveal.training.batches import Batch, Target
    from foveal.training.learner import Learner
    from foveal.training.recipes import recipe_for
    from foveal.training.speed import keep_freed_memory

    keep_freed_memory()
    network, card = untrained("sknet50")
    learner = Learner(network, card, recipe_for(card, "paper"), rate=1e-3, finetune=False)
    target = Target(torch.tensor([0]), torch.zeros(0, 4), torch.zeros(0, 4))
    batch = Batch(torch.randint(256, (BATCH, 224, 224, 3), dtype=torch.uint8), [target] * BATCH, [])
    return lambda _: learner.step(batch, 0, 0)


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
