"""Every verb at its extremes, through the command and through Python, in seconds.

python benchmarks/corners.py PHOTOS WORK
python benchmarks/corners.py PHOTOS WORK --only predict

The command's time includes its start. Python's is one call in a process that has already imported its libraries.
A cold case has an empty cache. WORK keeps the generated inputs between runs.
"""

import contextlib
import io
import os
import re
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cyclopts
import timm
import torch
from commands import FOVEAL, linked, measure
from PIL import Image

import foveal
from foveal.inspection.catalogue import catalogue

CALLS = {"eval": "evaluate", "import": "import_checkpoint"}
BRIEF = {"epochs": 1, "size": 96}


def generate(photos, work):
    originals = sorted(photos.absolute().glob("*.jpg"))
    linked(photos, 2000, work / "thousands")
    photo = Image.open(originals[0])
    photo.resize((64, 48)).save(work / "thumbnail.jpg")
    # Tiled rather than enlarged, so that it has a camera's detail and file size.
    huge = Image.new("RGB", (8000, 6000))
    for x in range(0, huge.width, photo.width):
        for y in range(0, huge.height, photo.height):
            huge.paste(photo, (x, y))
    huge.save(work / "48mp.jpg", quality=92)
    for name, files, classes in [("2", originals, 2), ("1000", originals, 1000), ("48mp", [work / "48mp.jpg"], 2)]:
        count = 16 if name == "48mp" else 2000
        rows = ["filename,class,xmin,ymin,xmax,ymax"]
        for number, file in enumerate(islice(cycle(files), count)):
            for place in (f"folders-{name}/c{number % classes}/{number}.jpg", f"boxes-{name}/{number}.jpg"):
                (work / place).parent.mkdir(parents=True, exist_ok=True)
                (work / place).symlink_to(file)
            rows.append(f"{number}.jpg,c{number % classes},20,20,150,150")
        (work / f"boxes-{name}/labels.csv").write_text("\n".join(rows))
        for kind in ("folders", "boxes"):
            foveal.train(work / f"{kind}-{name}", out=work / f"run-{kind}-{name}", **BRIEF)
    torch.save(timm.create_model("skresnext50_32x4d").state_dict(), work / "timm.pth")


def cases(work):
    """Each is a name, a verb, its arguments and its options. `out` and `save` lie in a new folder."""
    small, huge, many = work / "thumbnail.jpg", work / "48mp.jpg", work / "thousands"
    yield "a thumbnail, cold", "predict", ["foveal-s", small], {}
    yield "a thumbnail", "predict", ["foveal-s", small], {}
    yield "48 MP", "predict", ["foveal-s", huge], {}
    yield "48 MP, drawn", "predict", ["foveal-s", huge], {"save": "drawn"}
    yield "48 MP, in tiles", "predict", ["foveal-s", huge], {"tile": 640}
    yield "48 MP, a classifier", "predict", ["sk-mobilenetv3", huge], {}
    yield "2,000 photos", "predict", ["foveal-s", many], {}
    yield "2,000 photos, a classifier", "predict", ["sk-mobilenetv3", many], {}
    for kind in ("folders", "boxes"):
        for name, title in [("2", "2 classes"), ("1000", "1,000 classes"), ("48mp", "16 photos of 48 MP")]:
            data, model = work / f"{kind}-{name}", work / f"run-{kind}-{name}"
            yield f"{kind}, {title}", "check", [data], {}
            yield f"{kind}, {title}", "train", [data], {"out": "run", **BRIEF}
            yield f"{kind}, {title}", "eval", [model, data], {}
    yield "SKNet-50", "import", [work / "timm.pth"], {"out": "model.safetensors"}
    yield "foveal-s", "export", ["foveal-s"], {"out": "model.onnx"}
    yield "foveal-s, INT8 on 2,000 photos", "export", ["foveal-s"], {"out": "model.xml", "int8": many, "max_drop": 1}
    yield "48 MP", "inspect", ["foveal-s", huge], {"out": "page.html"}
    yield "2,000 photos", "inspect", ["foveal-s", many], {"out": "page.html"}
    yield "foveal-s", "bench", ["foveal-s"], {}
    yield "cold", "models", [], {}
    yield "warm", "models", [], {}


def by_command(verb, arguments, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return measure([FOVEAL, verb, *arguments, *flags])[0]


def by_python(verb, arguments, options):
    call = catalogue if verb == "models" else getattr(foveal, CALLS.get(verb, verb))
    began = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        call(*arguments, **options)
    return time.perf_counter() - began


def timed(interface, verb, arguments, options, cache):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FOVEAL_CACHE"] = str(cache or scratch)
        places = {name: Path(scratch, options[name]) for name in ("out", "save") if name in options}
        return interface(verb, arguments, options | places)


def main(photos: Path, work: Path, *, only: str = "", command: bool = True):
    work = work.absolute()
    if not work.exists():
        generate(photos, work)
    foveal.create("foveal-s")
    for name, verb, arguments, options in cases(work):
        if not re.search(only, f"{verb} {name}"):
            continue
        cache = None if "cold" in name else work / "cache"
        if cache and verb in ("predict", "eval", "bench"):  # compiles
            os.environ["FOVEAL_CACHE"] = str(cache)
            with contextlib.redirect_stderr(io.StringIO()):
                foveal.load(arguments[0]).pipeline.engine.runner(throughput=False)
        elif cache and verb == "models":
            timed(by_python, verb, arguments, options, cache)
        seconds = [timed(each, verb, arguments, options, cache) for each in [by_command] * command + [by_python]]
        print(f"{verb:8} {name:32}", *(f"{each:6.2f}" for each in seconds), flush=True)


cyclopts.run(main)
