"""Train YOLOv5n for a given time, by its own scripts and defaults. finetune.py runs this in the peer's environment.

The working folder is commit 981548a of ultralytics/yolov5, which holds yolov5n.pt. That code is AGPL, and a peer only.
Its schedule needs a number of epochs, so a few steps are timed first. That rehearsal does not count against it.
"""
# ruff: noqa: E402

import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
sys.path.insert(0, os.getcwd())
sys.modules["torch.utils.tensorboard"] = mock.MagicMock()

import numpy as np

np.int = int
from utils import general

# These go to the network.
general.check_git_status = general.check_requirements = general.check_font = lambda *_, **__: None
import train
import val
from models.common import AutoShape
from models.experimental import attempt_load
from utils.callbacks import Callbacks

SIZE, BATCH, START_SECONDS = 320, 16, 10
request = json.load(sys.stdin)
out = Path(request["out"])
data = {
    "train": request["images"],
    "val": request["images"],
    "nc": len(request["classes"]),
    "names": request["classes"],
}
(out / "yolov5.yaml").write_text(json.dumps(data))
val.run = lambda *_, **__: ((0,) * 7, np.zeros(data["nc"]), None)  # all of its time goes to training


def run(epochs, after_step):
    options, callbacks = train.parse_opt(known=True), Callbacks()
    vars(options).update(
        data=str(out / "yolov5.yaml"), weights="yolov5n.pt", imgsz=SIZE, batch_size=BATCH, epochs=epochs
    )
    vars(options).update(project=str(out), name="yolov5", exist_ok=True, noplots=True, noval=True, device="cpu")
    callbacks.register_action("on_train_batch_end", callback=after_step)
    train.main(options, callbacks)


def rehearse(*_):
    times.append(time.monotonic())
    if len(times) == 12:
        raise StopIteration


times = []
try:
    run(100, rehearse)
except StopIteration:
    epoch_seconds = np.median(np.diff(times)) * len(os.listdir(request["images"])) / BATCH
epochs, began = max(1, round((request["seconds"] - START_SECONDS) / epoch_seconds)), time.monotonic()
run(epochs, lambda *_: None)
seconds = round(time.monotonic() - began)

model = AutoShape(attempt_load(out / "yolov5/weights/last.pt"))
model.conf, model.iou, model.max_det, model.multi_label = 0.001, 0.6, 300, True
detections = [model(file, size=SIZE).xyxy[0].tolist() for file in request["scored"]]
(out / "yolov5.json").write_text(json.dumps({"seconds": seconds, "epochs": epochs, "detections": detections}))
