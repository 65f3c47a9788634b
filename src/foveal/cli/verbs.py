"""The verbs, their options and their help. Heavy modules are imported only once a verb needs them."""

from contextlib import closing
from typing import Annotated, Literal

from cyclopts import App, Parameter

import foveal
from foveal.cli import show
from foveal.errors import UsageError

Backend = Annotated[
    Literal["auto", "openvino", "onnxruntime", "torch"],
    Parameter(help="By default PyTorch on a GPU, and otherwise OpenVINO."),
]
Classes = Annotated[list[str] | None, Parameter(help="Only this class. Repeat the option for more.")]
Conf = Annotated[
    list[str] | None,
    Parameter(help="Keep detections that score above X, or by class as NAME=X. The model has its own thresholds."),
]
Data = Annotated[str, Parameter(help="A data set's folder, or its annotation file.")]
Device = Annotated[str, Parameter(help="cpu, cuda, cuda:N or mps. By default a GPU if there is one.")]
Images = Annotated[str | None, Parameter(help="The images' folder, if they lie apart from the labels.")]
Iou = Annotated[float | None, Parameter(help="NMS drops the weaker of two boxes of one class that overlap by more.")]
Json = Annotated[bool, Parameter(help="Print results as JSON, alone on stdout.")]
Model = Annotated[str, Parameter(help="A name from `foveal models`, a model file, a run folder or an export.")]
Size = Annotated[str | None, Parameter(help="The network's input, N or WxH.")]
Threads = Annotated[int | None, Parameter(help="How many to use. By default, one for each core.")]
Tile = Annotated[int | None, Parameter(help="Also look at tiles of this many pixels, to find small objects.")]

app = App(
    name="foveal",
    help="Train, run, export and inspect SKNet classifiers and RFB Net detectors.",
    version=foveal.__version__,
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


@app.command(sort_key=0)
def predict(
    model: Model,
    /,
    *sources: str,
    conf: Conf = None,
    iou: Iou = None,
    max_detections: int | None = None,
    size: Size = None,
    tile: Tile = None,
    classes: Classes = None,
    every: int = 1,
    track: bool = False,
    save: str | None = None,
    backend: Backend = "auto",
    device: Device = "auto",
    threads: Threads = None,
    json: Json = False,
) -> int:
    """Classify or detect in images and videos.

    Example: `foveal predict foveal-s photos/ --save drawn`

    Args:
        sources: Images, folders, globs, videos, streams' URLs or camera numbers.
        max_detections: The most detections per image. The model has its own default.
        every: Of a video, take only every so many frames.
        track: Give each object an id that it keeps through a video, or through a folder of frames.
        save: A folder for drawn images and videos.
    """
    predictions = foveal.stream(
        model,
        *sources,
        conf=_thresholds(conf),
        iou=iou,
        max_detections=max_detections,
        size=size,
        tile=tile,
        classes=classes,
        every=every,
        track=track,
        save=save,
        backend=backend,
        device=device,
        threads=threads,
    )
    with closing(predictions):
        return show.predictions(predictions, json)


@app.command(sort_key=1)
def train(
    data: Data,
    /,
    *more_data: str,
    out: str,
    val: str | None = None,
    model: str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    recipe: Literal["default", "paper"] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    images: Images = None,
    unlabelled: Literal["background", "skip"] | None = None,
    size: Size = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    mirror: Annotated[bool | None, Parameter(negative="--no-mirror")] = None,
    colour: Annotated[bool | None, Parameter(negative="--no-colour")] = None,
    backbone: str | None = None,
    no_pretrained: bool = False,
    device: Device = "auto",
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Train on labelled images. Whatever is not given is chosen from the data and the machine.

    Example: `foveal train my-photos --out run --minutes 5`

    Args:
        more_data: Further data sets. Their classes are matched by name.
        val: A data set to validate on, in place of the data's own val split.
        out: The run's folder. It gets the best model as model.safetensors.
        model: A name from `foveal models`, one of timm's classifiers, or a model file to fine-tune.
        epochs: How often to go through the data.
        minutes: Fit the whole run, validation included, into this time.
        recipe: `paper` trains as the model's paper does.
        resume: Go on with the run in the folder.
        overwrite: Replace the run in the folder, once the new one has a model.
        unlabelled: What YOLO images without a label file are. By default a few are background, and many are refused.
        batch: Images per step, over all processes.
        lr: The peak learning rate.
        seed: Decides everything random. The default is 0.
        mirror: Flip images left to right. By default that is on if the data shows that it changes no class.
        colour: Vary brightness and colour. By default that is decided in the same way.
        backbone: For foveal's own detectors, one of timm's networks or an SKNet.
        no_pretrained: Start from random weights.
    """
    trained = foveal.train(
        data,
        *more_data,
        out=out,
        val=val,
        model=model,
        epochs=epochs,
        minutes=minutes,
        recipe=recipe,
        resume=resume,
        overwrite=overwrite,
        images=images,
        unlabelled=unlabelled,
        size=size,
        batch=batch,
        lr=lr,
        seed=seed,
        mirror=mirror,
        colour=colour,
        backbone=backbone,
        pretrained=not no_pretrained,
        device=device,
        threads=threads,
    )
    show.result(trained.to_dict(), show.training, json)


@app.command(name="eval", sort_key=2)
def evaluate(
    model: Model,
    data: Data,
    /,
    *,
    split: str | None = None,
    images: Images = None,
    size: Size = None,
    tile: Tile = None,
    conf: Conf = None,
    iou: Iou = None,
    backend: Backend = "auto",
    device: Device = "auto",
    threads: Threads = None,
    save: str | None = None,
    report: str | None = None,
    json: Json = False,
) -> None:
    """Score a model: top-1 and top-5, or VOC and COCO AP, overall and per class.

    Example: `foveal eval run my-photos --split test`

    Args:
        split: By default val; without one, test; without that, what training set aside, or all.
        save: A folder for the detections, as COCO JSON and as VOC's text files.
        report: An HTML page to write, with curves, errors, the worst photos and suspect labels.
    """
    scores = foveal.evaluate(
        model,
        data,
        split=split,
        images=images,
        size=size,
        tile=tile,
        conf=_thresholds(conf),
        iou=iou,
        backend=backend,
        device=device,
        threads=threads,
        save=save,
        report=report,
    )
    show.result(scores.to_dict(), show.scores, json)


@app.command(sort_key=3)
def check(
    data: Data, /, *, images: Images = None, save: str | None = None, threads: Threads = None, json: Json = False
) -> int:
    """Say what a data set holds, and every problem with its file.

    Example: `foveal check my-photos --save checked`

    Args:
        save: A folder for a sheet of each split's samples, with their labels drawn.
    """
    report = foveal.check(data, images=images, save=save, threads=threads)
    show.result(report.to_dict(), show.dataset, json)
    return int(any(problem.skipped for problem in report.problems))


@app.command(sort_key=3)
def label(
    model: Model,
    /,
    *sources: str,
    out: str,
    format: Literal["yolo", "coco", "voc", "cvat", "label-studio", "folders", "csv"] | None = None,
    conf: Conf = None,
    size: Size = None,
    tile: Tile = None,
    classes: Classes = None,
    every: int | None = None,
    backend: Backend = "auto",
    device: Device = "auto",
    threads: Threads = None,
    json: Json = False,
) -> int:
    """Write a model's predictions as a data set to correct, and list the least certain photos first.

    Example: `foveal label run new-photos --out pre-labelled --format cvat`

    Args:
        sources: Images, folders, globs or videos.
        out: A new folder for the images and their labels.
        format: By default yolo for a detector, and folders for a classifier.
        every: Of a video, take every so many frames. By default, one a second.
    """
    labelled = foveal.label(
        model,
        *sources,
        out=out,
        format=format,
        conf=_thresholds(conf),
        size=size,
        tile=tile,
        classes=classes,
        every=every,
        backend=backend,
        device=device,
        threads=threads,
    )
    show.result(labelled.to_dict(), show.labelled, json)
    return int(bool(labelled.problems))


@app.command(name="import", sort_key=4)
def import_(file: str, /, *, out: str, classes: str | None = None, size: Size = None, json: Json = False) -> None:
    """Convert a checkpoint of RFB Net's authors, of timm's SK models or of the Ultra-Light face detector.

    Example: `foveal import version-RFB-320.pth --out faces.safetensors`

    Args:
        file: The checkpoint. No code in it is run.
        out: The model file to write.
        classes: The class names in order, with commas between, without the background.
    """
    names = None if classes is None else [name.strip() for name in classes.split(",")]
    card = foveal.import_checkpoint(file, out=out, classes=names, size=size)
    facts = {"model": out, "architecture": card.architecture, "classes": card.classes, "size": card.preprocessing.size}
    show.result(facts, show.imported, json)


@app.command(sort_key=5)
def export(
    model: Model,
    /,
    *,
    out: str,
    size: Size = None,
    nms: bool = False,
    int8: Annotated[str | None, Parameter(name="--int8")] = None,
    images: Images = None,
    max_drop: float = 0.01,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Write a verified, self-describing model for ONNX Runtime or OpenVINO.

    Example: `foveal export run --out model.onnx --int8 my-photos`

    Args:
        out: A file that ends in .onnx or .xml.
        nms: Add an output with the final detections.
        int8: Quantise, calibrating on this data set or folder of photos.
        max_drop: The accuracy, 0 to 1, that INT8 may lose. The default is 0.01.
    """
    exported = foveal.export(
        model, out=out, size=size, nms=nms, int8=int8, images=images, max_drop=max_drop, threads=threads
    )
    show.result(exported.to_dict(), show.exported, json)


@app.command(sort_key=6)
def inspect(
    model: Model,
    /,
    *sources: str,
    out: str | None = None,
    size: Size = None,
    label: str | None = None,
    images: Images = None,
    limit: int = 50,
    json: Json = False,
) -> None:
    """Show a network's receptive fields and kernel selection.

    Example: `foveal inspect foveal-s my-photos --out report.html`

    Args:
        sources: Images, folders or globs, or one labelled data set.
        out: The HTML page to write.
        label: The class whose best answer is laid over the photos.
        limit: The most images to use. The default is 50.
    """
    facts = foveal.inspect(model, *sources, out=out, size=size, label=label, images=images, limit=limit)
    show.result(facts, show.fields, json)


@app.command(sort_key=7)
def bench(
    model: Model,
    /,
    *sources: str,
    size: Size = None,
    backend: Backend = "auto",
    device: Device = "auto",
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Time a model on this machine, from image file to result.

    Example: `foveal bench foveal-s`

    Args:
        sources: Images to time on. By default, synthetic ones of 640x480.
        backend: By default, each one that can run the model.
    """
    timings = foveal.bench(model, *sources, size=size, backend=backend, device=device, threads=threads)
    show.result({"timings": timings}, show.timings, json)


@app.command(sort_key=8)
def models(*, json: Json = False) -> None:
    """List the named models with their sizes and costs.

    Example: `foveal models --json`
    """
    from foveal.inspection.catalogue import catalogue

    show.result({"models": catalogue()}, show.models, json)


def _thresholds(words: list[str] | None) -> float | dict[str, float] | None:
    """`--conf 0.3`, or `--conf cat=0.1 --conf dog=0.5`."""
    if not words:
        return None
    try:
        if len(words) == 1 and "=" not in words[0]:
            return float(words[0])
        return {name: float(value) for name, value in (word.rsplit("=", 1) for word in words)}
    except ValueError as error:
        raise UsageError(f"--conf takes one number, or NAME=X for each class, not {' '.join(words)!r}.") from error
