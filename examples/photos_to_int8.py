"""From labelled photos to an INT8 model that runs on a video.

python examples/photos_to_int8.py DATA VIDEO OUT EPOCHS [MODEL]
"""

import sys
from pathlib import Path

import foveal

data, video, out, epochs = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
model = sys.argv[5] if len(sys.argv) > 5 else None

run = foveal.train(data, out=out / "run", epochs=epochs, model=model)
export = foveal.export(run, out=out / "int8.onnx", int8=data)
print(export.int8)
frames = foveal.predict(export, video, save=out)
print(f"{sum(len(frame.result) for frame in frames)} objects in {len(frames)} frames, drawn in {out}.")
