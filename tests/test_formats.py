"""Every format reads back as it was written: by the writers below, and by globox, an independent library."""

import csv
import io
import json
import math
import sys
from contextlib import suppress
from xml.sax.saxutils import escape, quoteattr

import globox
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from support import element, lay_out, python, voc

import foveal

WIDTH, HEIGHT = 160, 80
NAMES = ["007", "Héron", "a,b&c", "sea lion"]


def as_voc(labels):
    return {f"{stem}.xml": voc(*(element(escape(name), box) for name, box in own)) for stem, own in labels.items()}


def xywh(box):
    x1, y1, x2, y2 = box
    return [x1, y1, x2 - x1, y2 - y1]


def centred(box):
    x, y, width, height = xywh(box)
    return [(x + width / 2) / WIDTH, (y + height / 2) / HEIGHT, width / WIDTH, height / HEIGHT]


def as_coco(labels):
    images = [{"id": stem, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT} for stem in labels]
    annotations = [
        {"image_id": stem, "category_id": NAMES.index(name), "bbox": xywh(box)}
        for stem, own in labels.items()
        for name, box in own
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES)]
    return {"set.json": {"images": images, "annotations": annotations, "categories": categories}}


def as_yolo(labels):
    def line(name, box):
        return " ".join(map(str, [NAMES.index(name), *centred(box)])) + "\n"

    files = {f"{stem}.txt": "".join(line(*each) for each in own) for stem, own in labels.items()}
    return files | {"data.yaml": f"names: {json.dumps(NAMES)}"}


def as_kitti(labels):
    def line(name, box):
        return f"_{name} 0 0 -1.5 {' '.join(map(str, box))} 1 1 1 0 0 9 0.1\n"

    return {f"label_2/{stem}.txt": "".join(line(*each) for each in own) for stem, own in labels.items()}


def as_labelme(labels):
    def shape(name, box):
        return {"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle", "group_id": None}

    return {
        f"{stem}.json": {"shapes": [shape(*each) for each in own], "imagePath": f"{stem}.jpg"}
        for stem, own in labels.items()
    }


def as_cvat(labels):
    def box(name, corners):
        return '<box label={} xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format(quoteattr(name), *corners)

    images = [f'<image name="{stem}.jpg">{"".join(box(*each) for each in own)}</image>' for stem, own in labels.items()]
    return {"annotations.xml": f"<annotations><version>1.1</version>{''.join(images)}</annotations>"}


def as_label_studio(labels):
    def region(name, box):
        percent = (100 * np.array(xywh(box)) / [WIDTH, HEIGHT, WIDTH, HEIGHT]).tolist()
        value = dict(zip(["x", "y", "width", "height"], percent, strict=True)) | {"rectanglelabels": [name]}
        return {"type": "rectanglelabels", "value": value, "original_width": WIDTH, "original_height": HEIGHT}

    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{stem}.jpg"},
            "annotations": [{"result": [region(*each) for each in own]}],
        }
        for stem, own in labels.items()
    ]
    return {"project.json": json.dumps(tasks, ensure_ascii=False)}


def as_imagefolder(labels):
    rows = [
        {"file_name": f"{stem}.jpg", "objects": {"bbox": [xywh(b) for _, b in own], "category": [n for n, _ in own]}}
        for stem, own in labels.items()
    ]
    return {"metadata.jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)}


def as_csv(header, cells, delimiter=","):
    def write(labels):
        rows = [header] * bool(header)
        for stem, own in labels.items():
            rows += [[f"{stem}.jpg", *cells(box), name] for name, box in own] or [[f"{stem}.jpg"]]
        csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
        return {"boxes.csv": text.getvalue()}

    return write


def with_commas(box):
    return [str(value).replace(".", ",") for value in centred(box)]


WRITERS = {
    "VOC": as_voc,
    "COCO": as_coco,
    "YOLO": as_yolo,
    "KITTI": as_kitti,
    "labelme": as_labelme,
    "CVAT": as_cvat,
    "Label Studio": as_label_studio,
    "imagefolder": as_imagefolder,
    "CSV": as_csv(["file", "x1", "y1", "x2", "y2", "class"], list),
    "CSV/centres": as_csv(["Image", "Center X", "Center Y", "W", "H", "Label"], with_commas, ";"),
    "CSV/one column": as_csv(["image", "bbox", "label"], lambda box: [xywh(box)]),
    "CSV/no header": as_csv([], list),
}
FIRST = {"0": [("sea lion", [100, 40, 150, 70])]}
"""As a corner and a size, this box fits no other reading."""
SAMPLE = FIRST | {"b c": [("Héron", [16, 8, 96, 48]), ("007", [3, 4, 90, 50])], "d.e": []}
boxes = st.tuples(st.integers(0, 79), st.integers(0, 39), st.integers(80, WIDTH), st.integers(40, HEIGHT)).map(list)
objects = st.lists(st.tuples(st.sampled_from(NAMES), boxes), max_size=4, unique_by=str)
label_sets = st.dictionaries(st.sampled_from(["a", "b c", "d.e", "é", "1", "test_2"]), objects, max_size=4)


def write(folder, labels, files):
    return lay_out(folder, files | {f"{stem}.jpg": None for stem in labels})


def read_back(path, **options):
    dataset = foveal.read_dataset(path, **options)
    found = {
        sample.path.stem: [
            (dataset.classes[class_id].removeprefix("_"), box)
            for class_id, box in zip(sample.class_ids, sample.boxes.round().tolist(), strict=True)
        ]
        for sample in dataset.splits["train"]
    }
    return dataset, found


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=12)
@given(labels=label_sets, encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_a_random_set_reads_back(kind, labels, encoding, tmp_path_factory):
    labels = FIRST | labels
    if kind == "KITTI":  # its names are words
        labels = {stem: [(name.replace("a,b&c", "ant"), box) for name, box in own] for stem, own in labels.items()}
    files = {
        name: (text if isinstance(text, str) else json.dumps(text, indent=1)).replace("\n", "\r\n").encode(encoding)
        for name, text in WRITERS[kind](labels).items()
    }
    dataset, found = read_back(write(tmp_path_factory.mktemp("set"), labels, files))
    assert (dataset.format, found, dataset.problems) == (kind.partition("/")[0], labels, [])


@pytest.mark.filterwarnings("ignore:Implicitly cleaning up:ResourceWarning")  # globox leaves its files open
@pytest.mark.parametrize("kind", ["cvat", "labelme", "coco", "pascal_voc", "yolo_v5", "openimage"])
def test_what_globox_writes(kind, tmp_path):
    labels, names = {stem: own for stem, own in SAMPLE.items() if own}, sorted(NAMES)
    annotations = globox.AnnotationSet(
        globox.Annotation(
            f"{stem}.jpg",
            (WIDTH, HEIGHT),
            [globox.BoundingBox.create(label=name, coords=tuple(box)) for name, box in own],
        )
        for stem, own in labels.items()
    )
    ids = {"label_to_id": {name: number for number, name in enumerate(names)}}
    target, options = {
        "cvat": ("a.xml", {}),
        "coco": ("a.json", {"auto_ids": True}),
        "openimage": ("a.csv", {}),
        "yolo_v5": ("labels", ids),
    }.get(kind, ("labels", {}))
    getattr(annotations, f"save_{kind}")(tmp_path / target, **options)
    assert read_back(write(tmp_path, labels, {"classes.txt": "\n".join(names)}))[1] == labels


def drawn_box(points):
    """The box of a polygon, as Pillow draws it."""
    image = Image.new("1", (10 * WIDTH, 10 * HEIGHT))
    ImageDraw.Draw(image).polygon([(10 * x, 10 * y) for x, y in points], fill=1)
    return np.array(image.getbbox()) / 10


@pytest.mark.parametrize("angle", [0, 20, 335])
@pytest.mark.parametrize("shape", ["cvat box", "cvat ellipse", "studio box", "studio ellipse"])
def test_turned_shapes_become_the_box_around_them(shape, angle, tmp_path):
    steps = np.linspace(0, 2 * math.pi, 200)
    ellipse, box = np.column_stack([30 * np.cos(steps), 10 * np.sin(steps)]), np.array([[-30, -10], [30, -10]])
    outline = ellipse if "ellipse" in shape else np.vstack([box, -box])
    pivot = np.array([-30, -10]) if shape == "studio box" else np.zeros(2)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    wanted = drawn_box((outline - pivot) @ [[cos, sin], [-sin, cos]] + pivot + [80, 40])
    if shape.startswith("cvat"):
        tag = (
            'box xtl="50" ytl="30" xbr="110" ybr="50"' if "box" in shape else 'ellipse cx="80" cy="40" rx="30" ry="10"'
        )
        text = f'<annotations><image name="a.jpg"><{tag} label="x" rotation="{angle}"/></image></annotations>'
    else:
        value = {"x": 31.25, "y": 37.5, "width": 37.5, "height": 25}
        value = value if "box" in shape else {"x": 50, "y": 50, "radiusX": 18.75, "radiusY": 12.5}
        region = {"value": value | {"rotation": angle, "labels": ["x"]}, "original_width": 160, "original_height": 80}
        text = json.dumps([{"data": {"image": "a.jpg"}, "annotations": [{"result": [region]}]}])
    folder = write(tmp_path, ["a"], {"set.xml" if shape.startswith("cvat") else "set.json": text})
    assert foveal.read_dataset(folder).splits["train"][0].boxes[0] == pytest.approx(wanted, abs=0.3)


def studio_choice(stem, name):
    result = [{"type": "choices", "value": {"choices": [name]}}]
    return {"data": {"image": f"/data/local-files/?d=my%20set/{stem}.jpg"}, "annotations": [{"result": result}]}


CLASS_FILES = {
    "named": {"labels.csv": ",id,size,label\n0,a,3,ant\n1,b,4,bee\n"},
    "unknown names": {"liste.csv": "Meine Fotos\n\nDatei;Art\na.jpg;ant\nb.jpg;bee\n"},
    "no header": {"labels.tsv": "a.jpg\tant\nb.jpg\tbee\n"},
    "one-hot": {"_classes.csv": "filename, ant, bee\na.jpg, 1, 0\nb.jpg, 0, 1\n"},
    "imagefolder": {"metadata.jsonl": '{"file_name":"a.jpg","label":"ant"}\n{"file_name":"b.jpg","label":"bee"}'},
    "CVAT": {
        "a.xml": '<annotations><image name="a.jpg"><tag label="ant"/></image>'
        '<image name="b.jpg"><tag label="bee"/></image></annotations>'
    },
    "labelme": {
        f"{stem}.json": {"flags": {"ant": stem == "a", "bee": stem == "b"}, "shapes": [], "imagePath": ""}
        for stem in "ab"
    },
    "Label Studio": {"tasks.json": json.dumps([studio_choice("a", "ant"), studio_choice("b", "bee")])},
}


@pytest.mark.parametrize("kind", CLASS_FILES)
def test_classes_in_files(kind, tmp_path):
    dataset = foveal.read_dataset(write(tmp_path, "ab", CLASS_FILES[kind]))
    found = {sample.path.stem: dataset.classes[sample.class_ids[0]] for sample in dataset.splits["train"]}
    assert (dataset.task, found, dataset.problems) == ("classify", {"a": "ant", "b": "bee"}, [])


def test_the_cases_that_users_brought(real, tmp_path):
    python(real / "inputs/make_cases.py", tmp_path)
    assert "35/35 right" in python(real / "inputs/judge.py", tmp_path).stdout


JUNK = ["", '"', "null", "NaN", "-1", "1e999", "9" * 400, "[", "{}", "[]", "<", "\n", ",", ";", "\0", "\\", "../", "0"]


def fuzz(folder, rounds):
    """Damage each format's files at random. Each must then give a data set or a `FovealError`."""
    random = np.random.default_rng(0)
    sets = [write_files(SAMPLE) for write_files in WRITERS.values()] + list(CLASS_FILES.values())
    for number, files in enumerate(sets):
        root = write(folder / str(number), [*SAMPLE, "a", "b"], files)
        for _ in range(rounds):
            name = random.choice(list(files))
            whole = text = files[name] if isinstance(files[name], str) else json.dumps(files[name])
            for _ in range(random.integers(1, 4)):
                start = int(random.integers(len(text) + 1))
                end = start + int(random.choice([0, 1, 2, 3, 5, 30]))
                text = text[:start] + JUNK[random.integers(len(JUNK))] * random.choice([1, 1, 1, 50]) + text[end:]
            lay_out(root, {name: text})
            with suppress(foveal.FovealError):
                for sample in (sample for own in foveal.read_dataset(root).splits.values() for sample in own):
                    assert np.isfinite(sample.boxes).all() and (sample.boxes[:, :2] < sample.boxes[:, 2:]).all()
            lay_out(root, {name: whole})
    return len(sets) * rounds


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_damaged_files_give_a_result_or_a_clear_error(tmp_path):
    code = f"""
import pathlib, resource, warnings, psutil, test_formats
warnings.simplefilter("error")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
print(test_formats.fuzz(pathlib.Path({str(tmp_path)!r}), 60))
"""
    assert int(python("-c", code).stdout) > 1000
