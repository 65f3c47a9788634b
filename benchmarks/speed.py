"""Ours and the peers in turn, from image file to result.

python benchmarks/speed.py sknet PHOTOS WORK
python benchmarks/speed.py rfb PHOTOS WORK --name rfbnet300-mobilenet
python benchmarks/speed.py face PHOTOS WORK version-RFB-320.pth
python benchmarks/speed.py compact PHOTOS WORK VOC YOLO_PYTHON

WORK keeps the exports between runs. Networks without trained weights get random ones, the same on both sides.
"""

import os
import subprocess
from pathlib import Path

import cyclopts
import openvino
import peers
import timm
import torch

import foveal
from foveal.cli.show import timings
from foveal.data.sources import image_paths
from foveal.deployment.bench import contender as ours
from foveal.deployment.timing import Contender, compare
from foveal.weights.networks import random_network, save_network

os.environ |= {"PYTHONPATH": str(Path(__file__).parent), "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
app = cyclopts.App(help=__doc__)


def peer(title, function, **arguments):
    return Contender(title, f"peers:{function}", {key: str(value) for key, value in arguments.items()})


def report(contenders, photos, count=8):
    files = image_paths([photos])[:count]
    print(*timings({"timings": compare(contenders, files, rounds=3)}), sep="\n")


def once(path, make):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def plain_export(network, size, path):
    example = torch.zeros(1, 3, size[1], size[0])
    return once(path, lambda _: torch.onnx.export(network, (example,), path, external_data=False, verbose=False))


def in_int8(model, photos, work):
    """Every layer quantised: random weights have no accuracy to protect."""
    return once(work / f"{model.stem}-int8.xml", lambda path: foveal.export(model, out=path, int8=photos, max_drop=1))


def random_detector(name, work):
    """Weights with which a detector finds a few objects, as a trained one does."""
    network, card = random_network(name)
    with torch.no_grad():
        for layer in network.modules():
            layer.momentum = 1
        images = torch.nn.functional.interpolate(torch.randn(4, 3, 20, 20), card.preprocessing.size, mode="bilinear")
        logits = network(images).logits
        margin = (logits[..., 1:].amax(-1) - logits[..., 0]).quantile(0.999)
        for head in network.heads:
            head.logits.bias[:: logits.shape[-1]] += margin
    return once(work / f"{name}.safetensors", lambda path: save_network(network, card, path))


@app.command
def sknet(photos: Path, work: Path):
    import nncf

    name, floor = "skresnext50_32x4d", "resnext50_32x4d"
    weights = once(
        work / "timm.pth", lambda path: torch.save(timm.create_model(name, zero_init_last=False).state_dict(), path)
    )
    model = once(work / "sknet50.safetensors", lambda path: foveal.import_checkpoint(weights, out=path))
    network, read = peers._timm(name, weights)
    graph = plain_export(network, (224, 224), work / "timm.onnx")

    def plain_nncf(path):
        batches = nncf.Dataset([read(photo)[None].numpy() for photo in image_paths([photos])[:32]])
        openvino.save_network(nncf.quantize(openvino.convert_model(graph), batches), path, compress_to_fp16=False)

    resnext = plain_export(timm.create_model(floor, zero_init_last=False).eval(), (224, 224), work / "resnext.onnx")
    contenders = [
        ours("foveal", model),
        ours("foveal INT8", in_int8(model, photos, work)),
        peer("timm eager", "timm_eager", name=name, weights=weights),
        peer("timm in OpenVINO", "timm_exported", name=name, graph=graph),
        peer("timm with plain NNCF", "timm_exported", name=name, graph=once(work / "timm-int8.xml", plain_nncf)),
        peer("ResNeXt-50 in OpenVINO", "timm_exported", name=floor, graph=resnext),
    ]
    report(contenders, photos)


@app.command
def rfb(photos: Path, work: Path, *, name: str = "rfbnet300-vgg"):
    model = random_detector(name, work)
    graph = plain_export(peers.plain_detector(model), (300, 300), work / f"{name}-plain.onnx")
    contenders = [
        ours("foveal", model),
        ours("foveal INT8", in_int8(model, photos, work)),
        peer("unfused, eager", "unfused", model=model),
    ]
    plain = [
        peer(f"plain export, {each}", "unfused", model=model, graph=graph, runtime=each)
        for each in ("openvino", "onnxruntime")
    ]
    report(contenders + plain, photos)


@app.command
def face(photos: Path, work: Path, checkpoint: Path):
    """The authors' ONNX file lies beside `checkpoint`."""
    model = once(work / "face.safetensors", lambda path: foveal.import_checkpoint(checkpoint, out=path))
    report(
        [ours("foveal", model), peer("its authors' ONNX", "face", graph=checkpoint.with_suffix(".onnx"))], photos, 64
    )


@app.command
def compact(photos: Path, work: Path, voc: Path, yolo_python: Path):
    """`yolo_python` is the interpreter of a separate environment that holds Ultralytics, OpenVINO and NNCF."""
    script = f"""
from ultralytics import YOLO
YOLO("yolo26n.yaml").save("yolo26n.pt")
open("photos.yaml", "w").write("train: {photos.absolute()}\\nval: {photos.absolute()}\\nnc: 80")
int8 = dict(format="openvino", int8=True, data="photos.yaml")
for options in [dict(format="onnx", simplify=False), dict(format="openvino"), int8]:
    YOLO("yolo26n.pt").export(imgsz=320, **options)
"""
    once(
        work / "yolo26n_int8_openvino_model",
        lambda _: subprocess.run([yolo_python, "-c", script], cwd=work, check=True),
    )
    int8 = once(work / "foveal-s-int8.xml", lambda path: print(foveal.export("foveal-s", out=path, int8=voc)))
    contenders = [*(ours(name, name) for name in ("foveal-n", "foveal-s", "foveal-l")), ours("foveal-s INT8", int8)]
    contenders.append(peer("RFBNet300, eager", "unfused", model=random_detector("rfbnet300-vgg", work)))
    for name in ("yolo26n.pt", "yolo26n.onnx", "yolo26n_openvino_model", "yolo26n_int8_openvino_model"):
        contenders.append(peer(name, "yolo", model=work / name)._replace(python=str(yolo_python)))
    report(contenders, photos, 16)


if __name__ == "__main__":
    app()
