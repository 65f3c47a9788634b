"""Put a VOC run's model in the package, in 16 bits and with its credits: `python tools/ship_weights.py RUN`."""

import sys
from pathlib import Path

from msgspec.structs import replace

from foveal.models.locate import SHIPPED, locate
from foveal.models.store import open_model, save_model
from foveal.training import checkpoint

run = Path(sys.argv[1])
network, card = open_model(locate(run))
epochs = checkpoint.load(run / "checkpoint.safetensors")[0].plan.epochs
card = replace(
    card,
    origin=f"timm's {card.options['backbone']}, trained on VOC2007 trainval as labelled by the PASCAL VOC project",
    licence="The backbone is Apache-2.0, trained on ImageNet (research use). VOC's photos are under Flickr's terms.",
    training=card.training | {"epochs": epochs},
)
save_model(network, card, SHIPPED / f"{card.architecture}.safetensors", half=True)
