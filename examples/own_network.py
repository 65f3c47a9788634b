"""An SK unit and an RFB in a torchvision network: trained, fused and exported.

python examples/own_network.py OUT.onnx
"""

import sys

import torch
import torchvision

import foveal
from foveal.nn import RFB, SKConv

network = torchvision.models.resnet18(num_classes=2)
network.layer2[1] = SKConv(128)
network.layer3[1] = RFB(256)

labels = torch.arange(16) % 2
images = torch.randn(16, 3, 64, 64) + labels.view(-1, 1, 1, 1)  # your own batches go here
optimiser = torch.optim.AdamW(network.parameters())
for _ in range(10):
    optimiser.zero_grad()
    loss = torch.nn.functional.cross_entropy(network(images), labels)
    loss.backward()
    optimiser.step()

fused = foveal.fuse(network)
torch.testing.assert_close(fused(images), network.eval()(images), atol=1e-4, rtol=1e-4)
torch.onnx.export(fused, (images[:1],), sys.argv[1], external_data=False, verbose=False)
print(f"The loss is {loss:.3f}.")
