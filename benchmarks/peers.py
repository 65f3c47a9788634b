"""What users would run instead, as `timing.Contender` factories. Each goes from image files to results."""

import os
from pathlib import Path

import numpy as np


def _timm(name, weights=None):
    import timm
    from PIL import Image

    network = timm.create_model(name, checkpoint_path=weights).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network, lambda photo: transform(Image.open(photo).convert("RGB"))


def timm_eager(name, weights):
    import torch

    network, read = _timm(name, weights)
    return torch.inference_mode()(lambda photos: network(torch.stack([*map(read, photos)])).softmax(1).topk(5))


def _runner(graph, runtime):
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 3
        session = onnxruntime.InferenceSession(graph, options)
        return lambda batch: session.run(None, {session.get_inputs()[0].name: batch})
    import openvino

    compiled = openvino.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda batch: compiled(batch).to_tuple()


def timm_exported(name, graph):
    run, (_, read) = _runner(graph, "openvino"), _timm(name)
    return lambda photos: [np.argsort(-run(read(photo)[None].numpy())[0][0])[:5] for photo in photos]


def _detect(run, size, mean, std, conf, iou):
    """OpenCV and NumPy around a network that gives scores and boxes."""
    import cv2

    def one(photo):
        image = cv2.imread(photo)
        pixels = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), size).astype(np.float32)
        scores, boxes = run(
            np.ascontiguousarray(((pixels - np.float32(mean)) / np.float32(std)).transpose(2, 0, 1)[None])
        )
        rows, classes = np.nonzero(scores[0, :, 1:] > conf)
        boxes = boxes[0, rows] * (image.shape[1::-1] * 2)
        boxes[:, 2:] -= boxes[:, :2]
        return cv2.dnn.NMSBoxesBatched(boxes, scores[0, rows, classes + 1], classes.astype(np.int32), conf, iou)

    return lambda photos: [*map(one, photos)]


def plain_detector(model):
    """Our network as it is trained, with no rewrites: normalised images in, scores and boxes out."""
    import torch

    import foveal

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = foveal.create(model)

        def forward(self, images):
            raw = self.network(images)
            return raw.logits.softmax(-1), self.network.boxes(raw)

    return Plain().eval()


def unfused(model, graph=None, runtime=None):
    """That network in eager PyTorch, or its plain export."""
    from foveal.models.locate import read_card

    card = read_card(Path(model))
    if graph:
        run = _runner(graph, runtime)
    else:
        import torch

        network = plain_detector(model)
        run = torch.inference_mode()(lambda batch: [output.numpy() for output in network(torch.from_numpy(batch))])
    form = card.preprocessing
    return _detect(run, form.size, form.mean, form.std, card.decoding.conf, card.decoding.iou)


def face(graph):
    return _detect(_runner(graph, "onnxruntime"), (320, 240), 127, 128, 0.6, 0.3)


def yolo(model):
    """Runs in Ultralytics' own environment."""
    from ultralytics import YOLO

    loaded, batched = YOLO(model, task="detect"), model.endswith(".pt")
    return lambda photos: [loaded(each, imgsz=320, verbose=False) for each in ([photos] if batched else photos)]
