"""An SK unit and an RFB in a torchvision network: trained on class folders, scored and exported.

python examples/own_network.py DATA OUT
"""

import sys
from pathlib import Path

import torchvision

import foveal
from foveal.nn import RFB, SKConv

data, out = sys.argv[1], Path(sys.argv[2])
network = torchvision.models.resnet18()
network.layer2[1] = SKConv(128)
network.layer3[1] = RFB(256)

run = foveal.train(data, model=network, out=out, size=64, epochs=2)
print(foveal.evaluate(network, data).metrics)
foveal.export(run, out=out / "model.onnx")  # `foveal predict OUT photo.jpg` works too, without this file
