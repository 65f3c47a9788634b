"""Accuracy against latency: foveal's detectors, YOLOv5n, and eager RFBNet300 as the unit of speed.

python benchmarks/tradeoff.py VOC2007 WORK docs/tradeoff.png yolov5n-256.onnx yolov5n-320.onnx yolov5n-416.onnx

YOLOv5n is a peer only. Export it in its own environment, once for each size. WORK keeps the scores between runs.
"""

import json
import os
from pathlib import Path

import cyclopts
import numpy as np
import peers
from speed import peer, random_detector

import foveal
from foveal import plots
from foveal.boxes import clip_boxes
from foveal.data.classes import match_classes
from foveal.deployment.bench import contender
from foveal.deployment.timing import compare
from foveal.evaluation.scores import score_detections
from foveal.files import write

OURS = [("foveal-n", 224), ("foveal-s", 256), ("foveal-s", 320), ("foveal-l", 256), ("foveal-l", 320)]


def yolov5_map(graph, dataset):
    samples, detect = dataset.splits["val"], peers.yolov5(graph, conf=0.001, iou=0.6)
    matches = match_classes(dataset.classes, foveal.load("foveal-n").card)
    to_data_ids = np.full(80, -1)
    to_data_ids[list(matches.values())] = list(matches)
    results = []
    for sample, (boxes, scores, class_ids) in zip(samples, detect([sample.file for sample in samples]), strict=True):
        found = foveal.Detections(scores, to_data_ids[class_ids], dataset.classes, clip_boxes(boxes, sample.size))
        results.append(found[found.class_ids >= 0])
    return score_detections(samples, results, dataset.classes, list(matches)).metrics["voc07"]


def main(voc: Path, work: Path, picture: Path, *yolov5n: Path):
    dataset = foveal.read_dataset(voc)
    stored = work / "tradeoff.json"
    accuracy = json.loads(stored.read_text()) if stored.exists() else {}
    contenders = [contender(f"{name} {size}", name, size=size) for name, size in OURS]
    contenders += [peer(f"YOLOv5n {graph.stem.rpartition('-')[2]}", "yolov5", graph=graph) for graph in yolov5n]
    for title, _, arguments, _ in (each for each in contenders if each.name not in accuracy):
        if "graph" in arguments:
            accuracy[title] = yolov5_map(arguments["graph"], dataset)
        else:
            accuracy[title] = foveal.evaluate(arguments["model"], voc, size=arguments["size"]).metrics["voc07"]
        write(stored, json.dumps(accuracy).encode())

    eager = peer("RFBNet300, eager", "unfused", model=random_detector("rfbnet300-vgg", work))
    photos = [os.fspath(sample.path) for sample in dataset.splits["val"][:8]]
    *rows, unit = compare([*contenders, eager], photos, rounds=3)
    lines = {}
    for row in rows:
        name, size = row["name"].split()
        lines.setdefault(name, []).append((row["ms"], accuracy[row["name"]], size))
        print(f"{row['name']:14} mAP {accuracy[row['name']]:.3f} {row['ms']:7.1f} ms {unit['ms'] / row['ms']:5.1f}x")
    print(f"{unit['name']}: {unit['ms']:.0f} ms")

    def paint(figure):
        axes = figure.subplots()
        for name, points in lines.items():
            times, scores, sizes = zip(*points, strict=True)
            axes.plot(times, scores, "o-", label=name, **{"color": "grey"} if name == "YOLOv5n" else {})
            for place, size in zip(zip(times, scores, strict=True), sizes, strict=True):
                axes.annotate(size, place, (5, -10), textcoords="offset points", size=8)
        axes.set(xscale="log", xlabel="milliseconds from JPEG to boxes", ylabel="VOC07 mAP on 500 validation images")
        axes.set_xticks([10, 20, 50, 100, 200], ["10", "20", "50", "100", "200"])
        axes.margins(0.1)
        axes.legend(loc="lower right")

    picture.write_bytes(plots.render(paint, (5.6, 3.4)))


cyclopts.run(main)
