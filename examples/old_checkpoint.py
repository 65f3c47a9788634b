"""Revive a checkpoint and fine-tune it on new classes: `python examples/old_checkpoint.py FILE.pth DATA OUT EPOCHS`."""

import sys
from pathlib import Path

import foveal

checkpoint, data, out, epochs = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])

foveal.import_checkpoint(checkpoint, out=out / "old.safetensors")
run = foveal.train(data, model=out / "old.safetensors", out=out / "run", epochs=epochs)
print(foveal.evaluate(run, data).per_class)
