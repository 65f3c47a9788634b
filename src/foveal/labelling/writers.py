"""Labels as each tool's documentation says that it imports them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import yaml

from foveal.caller import option
from foveal.card import Size, Task
from foveal.errors import UsageError
from foveal.results import Detections, Result

LabelFormat = Literal["yolo", "coco", "voc", "cvat", "label-studio", "folders", "csv"]
Files = Iterator[tuple[str, str]]
"""Each file's name below the data set's folder, and its text."""
_UNFIT_FOLDER = re.compile(
    r'[\\/:*?"<>|\x00-\x1f]|^[. ]|[. ]$|^(?:~\$|__|@eaDir)|^(?:image|img)s?[ _-]?\d*$', re.IGNORECASE
)


class Labelled(NamedTuple):
    """`image` is the copy's path below the data set's folder."""

    image: str
    size: Size
    result: Result
    uncertainty: float
    source: str
    frame: int | None

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.image)

    @property
    def best_class(self) -> str:
        return self.result.classes[int(self.result.class_ids[0])]

    def objects(self) -> Iterator[tuple[str, float, list[float]]]:
        """Each detection's class, score and corners."""
        if isinstance(found := self.result, Detections):
            corners = found.boxes.astype(float).round(2).tolist()
            yield from zip(found.labels.tolist(), found.scores.tolist(), corners, strict=True)

    def to_dict(self) -> dict[str, Any]:
        objects = len(self.result) if isinstance(self.result, Detections) else 1
        facts = {"uncertainty": self.uncertainty, "objects": objects, "source": self.source, "frame": self.frame}
        return {"image": self.image, **facts}


class Writer(NamedTuple):
    """`files` takes the images, the class names and the name of the data set's folder."""

    tasks: tuple[Task, ...]
    image_folder: Callable[[Result], str]
    files: Callable[[Sequence[Labelled], Sequence[str], str], Files]


def _yolo(images: Sequence[Labelled], classes: Sequence[str], _folder: str) -> Files:
    """Ultralytics' layout, which CVAT imports too. labelImg reads `classes.txt`."""
    numbers = {name: number for number, name in enumerate(classes)}
    yield "data.yaml", yaml.safe_dump({"train": "train.txt", "names": dict(enumerate(classes))}, allow_unicode=True)
    yield "train.txt", "".join(f"./{each.image}\n" for each in images)
    yield "labels/train/classes.txt", "".join(f"{' '.join(name.splitlines())}\n" for name in classes)
    for each in images:
        (width, height), lines = each.size, []
        for name, _, (x1, y1, x2, y2) in each.objects():
            values = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
            lines.append(" ".join([str(numbers[name]), *(f"{value:.6f}" for value in values)]) + "\n")
        yield f"labels/train/{each.path.stem}.txt", "".join(lines)


def _coco(images: Sequence[Labelled], classes: Sequence[str], _folder: str) -> Files:
    numbers = {name: number for number, name in enumerate(classes, 1)}
    annotations: list[dict[str, Any]] = []
    for image_id, each in enumerate(images, 1):
        for name, _, (x1, y1, x2, y2) in each.objects():
            bbox = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": numbers[name]}
            annotations.append(
                ids | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "segmentation": []}
            )
    content = {
        "info": {"description": "Model-labelled by foveal"},
        "licenses": [],
        "categories": [{"id": number, "name": name, "supercategory": ""} for name, number in numbers.items()],
        "images": [
            {"id": image_id, "file_name": each.path.name, "width": each.size[0], "height": each.size[1]}
            for image_id, each in enumerate(images, 1)
        ],
        "annotations": annotations,
    }
    yield "annotations/instances_train.json", json.dumps(content)


def _voc(images: Sequence[Labelled], classes: Sequence[str], _folder: str) -> Files:
    """CVAT needs `labelmap.txt` for any classes but VOC's."""
    yield "labelmap.txt", "".join(f"{name}:::\n" for name in classes)
    yield "ImageSets/Main/train.txt", "".join(f"{each.path.stem}\n" for each in images)
    for each in images:
        root = _with_children(Element("annotation"), folder="JPEGImages", filename=each.path.name)
        _with_children(SubElement(root, "size"), width=each.size[0], height=each.size[1], depth=3)
        for name, _, (x1, y1, x2, y2) in each.objects():
            element = _with_children(
                SubElement(root, "object"), name=name, pose="Unspecified", truncated=0, difficult=0
            )
            _with_children(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        yield f"Annotations/{each.path.stem}.xml", _xml_text(root)


def _cvat(images: Sequence[Labelled], classes: Sequence[str], folder: str) -> Files:
    """CVAT for images 1.1. CVAT numbers a task's frames in the order of their names."""
    root = _with_children(Element("annotations"), version="1.1")
    task = _with_children(
        SubElement(SubElement(root, "meta"), "task"), name=folder, size=len(images), mode="annotation"
    )
    labels = SubElement(task, "labels")
    for name in classes:
        _with_children(SubElement(labels, "label"), name=name, type="any", attributes="")
    for number, each in enumerate(sorted(images, key=lambda each: each.image)):
        width, height = map(str, each.size)
        image = SubElement(root, "image", id=str(number), name=each.path.name, width=width, height=height)
        if not isinstance(each.result, Detections):
            SubElement(image, "tag", label=each.best_class, source="auto")
        for name, _, corners in each.objects():
            place = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, corners), strict=True))
            SubElement(image, "box", place, label=name, source="auto", occluded="0", z_order="0")
    yield "annotations.xml", _xml_text(root)


def _label_studio(images: Sequence[Labelled], classes: Sequence[str], folder: str) -> Files:
    """Tasks with predictions, for local file storage whose root is the folder's parent."""
    is_detector = isinstance(images[0].result, Detections)
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    control = SubElement(view, "RectangleLabels" if is_detector else "Choices", name="label", toName="image")
    for name in classes:
        SubElement(control, "Label" if is_detector else "Choice", value=name)
    yield "label_config.xml", _xml_text(view)

    def results(each: Labelled) -> Iterator[dict[str, Any]]:
        (width, height), names = each.size, {"from_name": "label", "to_name": "image"}
        if not is_detector:
            yield names | {"id": "class", "type": "choices", "value": {"choices": [each.best_class]}}
        for number, (name, score, (x1, y1, x2, y2)) in enumerate(each.objects()):
            percent = {"x": x1 / width, "y": y1 / height, "width": (x2 - x1) / width, "height": (y2 - y1) / height}
            value = {key: round(100 * share, 5) for key, share in percent.items()}
            region = {"id": f"box{number}", "type": "rectanglelabels", "score": round(score, 4), "image_rotation": 0}
            sizes = {"original_width": width, "original_height": height}
            yield {**names, **region, **sizes, "value": {**value, "rotation": 0, "rectanglelabels": [name]}}

    tasks = [
        {
            "data": {"image": f"/data/local-files/?d={quote(f'{folder}/{each.image}', errors='replace')}"},
            "predictions": [
                {"model_version": "foveal", "score": round(1 - each.uncertainty, 4), "result": list(results(each))}
            ],
        }
        for each in images
    ]
    yield "tasks.json", json.dumps(tasks, indent=1)


def _csv(images: Sequence[Labelled], _classes: Sequence[str], _folder: str) -> Files:
    yield "labels.csv", csv_text([["image", "label"], *([each.image, each.best_class] for each in images)])


_WRITERS: dict[LabelFormat, Writer] = {
    "yolo": Writer(("detect",), lambda _: "images/train", _yolo),
    "coco": Writer(("detect",), lambda _: "images/train", _coco),
    "voc": Writer(("detect",), lambda _: "JPEGImages", _voc),
    "folders": Writer(("classify",), lambda found: f"train/{found.classes[found.class_ids[0]]}", lambda *_: iter(())),
    "csv": Writer(("classify",), lambda _: "images", _csv),
    "cvat": Writer(("detect", "classify"), lambda _: "images", _cvat),
    "label-studio": Writer(("detect", "classify"), lambda _: "images", _label_studio),
}


def choose_writer(wanted: LabelFormat | None, task: Task, classes: Sequence[str]) -> tuple[LabelFormat, Writer]:
    """By default the first that suits. Folders do not if a class's name cannot be a folder's."""
    suitable = [name for name, writer in _WRITERS.items() if task in writer.tasks]
    if any(_UNFIT_FOLDER.search(name) or len(name.encode()) > 255 for name in classes):
        suitable = [name for name in suitable if name != "folders"]
    if wanted is not None and wanted not in suitable:
        raise UsageError(
            f"{option('format', wanted)} cannot hold this model's labels. Choose from: {', '.join(suitable)}."
        )
    return wanted or suitable[0], _WRITERS[wanted or suitable[0]]


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """For spreadsheets: with a byte order mark, and with an apostrophe before text that would pass for a formula."""
    guarded = ([f"'{cell}" if str(cell).startswith(("=", "+", "-", "@")) else cell for cell in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows(guarded)
    return "\ufeff" + text.getvalue()


def _with_children(parent: Element, **texts: object) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)
    return parent


def _xml_text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
