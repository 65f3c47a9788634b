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
    from foveal.weights.model_file import read_model_file

    card = read_model_file(Path(model)).card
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


def yolov5(graph, conf=0.25, iou=0.45):
    """YOLOv5's ONNX export in OpenVINO, in f32, on letterboxed images. Gives boxes, scores and class ids."""
    import cv2
    import openvino

    run, side = _runner(graph, "openvino"), openvino.Core().read_model(graph).input().shape[-1]

    def one(photo):
        image = cv2.imread(photo, cv2.IMREAD_COLOR_RGB)
        scale = side / max(image.shape)
        resized = cv2.resize(image, None, fx=scale, fy=scale)
        top, left = ((side - length) // 2 for length in resized.shape[:2])
        canvas = np.full((side, side, 3), 114, np.uint8)
        canvas[top : top + resized.shape[0], left : left + resized.shape[1]] = resized
        rows = run(cv2.dnn.blobFromImage(canvas, 1 / 255))[0][0]
        rows = rows[rows[:, 4] > conf]
        places, class_ids = np.nonzero(rows[:, 5:] * rows[:, 4:5] > conf)
        scores, centres, sizes = rows[places, 4] * rows[places, 5 + class_ids], rows[places, :2], rows[places, 2:4]
        corners, sizes = (centres - sizes / 2 - (left, top)) / scale, sizes / scale
        kept = cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]), scores, class_ids.astype(np.int32), conf, iou)
        kept = np.array(kept[:300], int)
        return np.hstack([corners, corners + sizes])[kept], scores[kept], class_ids[kept]

    return lambda photos: [*map(one, photos)]


def yolo(model, half=False):
    """Runs in Ultralytics' own environment."""
    from ultralytics import YOLO

    loaded, batched = YOLO(model, task="detect"), model.endswith(".pt")
    options = {"half": True, "batch": 64} if half else {}
    return lambda photos: [
        loaded(each, imgsz=320, verbose=False, **options) for each in ([photos] if batched else photos)
    ]
