"""Accuracy against latency for foveal-s at three sizes, in f32 and INT8.

python benchmarks/tradeoff.py VOC2007 WORK docs/tradeoff.png
"""

from pathlib import Path

import cyclopts

import foveal
from foveal import plots
from foveal.deployment.bench import contender
from foveal.deployment.timing import compare

SIZES = (192, 256, 320)


def main(voc: Path, work: Path, picture: Path):
    models = {("f32", size): "foveal-s" for size in SIZES}
    for size in SIZES:
        models["INT8", size] = str(path := work / f"foveal-s-{size}-int8.xml")
        if not path.exists():
            print(foveal.export("foveal-s", out=path, size=size, int8=voc))
    photos = [sample.file for sample in foveal.read_dataset(voc).splits["val"][:16]]
    contenders = [contender(str(key), model, size=key[1]) for key, model in models.items()]
    points = {}
    for (key, model), row in zip(models.items(), compare(contenders, photos, rounds=3), strict=True):
        points[key] = row["ms"], foveal.evaluate(model, voc, size=key[1]).metrics["voc07"]
        print(key, points[key])

    def paint(figure):
        axes = figure.subplots()
        for kind in ("f32", "INT8"):
            axes.plot(*zip(*(points[kind, size] for size in SIZES), strict=True), "o-", label=f"foveal-s, {kind}")
        for (_, size), point in points.items():
            axes.annotate(size, point, (5, -9), textcoords="offset points")
        axes.set(xlabel="milliseconds from image file to boxes", ylabel="VOC07 mAP on 500 held-out images")
        axes.margins(0.1)
        axes.legend()

    picture.write_bytes(plots.render(paint, (5.6, 3.4)))


cyclopts.run(main)
