import io
import json
import tarfile

import numpy as np
import pytest
from support import element, lay_out, voc

import foveal
from foveal.data.images import encode_image, synthetic_image

BOX, ROW = [16, 8, 96, 48], "0.35 0.35 0.5 0.5"
FOX = {"a": [["fox", *BOX]]}
CONFIG = "train: train/images\nnames: [fox]\n"


def objects(dataset):
    return {
        sample.path.stem: [
            [dataset.classes[n], *box] for n, box in zip(sample.class_ids, sample.boxes.round().tolist(), strict=True)
        ]
        for samples in dataset.splits.values()
        for sample in samples
    }


def xml(*elements, **facts):
    return {"a.jpg": None, "a.xml": voc(*elements, **facts)}


def yolo(config=CONFIG, label=f"0 {ROW}\n"):
    return {"data.yaml": config, "train/images/a.jpg": None, "train/labels/a.txt": label}


def coco(categories, **note):
    images = [{"id": 1, "file_name": "a.jpg", "width": 160, "height": 80}]
    notes = [{"id": 0, "image_id": 1, "bbox": [16, 8, 80, 40], **note}]
    return {"a.jpg": None, "notes.json": {"images": images, "annotations": notes, "categories": categories}}


def table(text):
    return {"a.jpg": None, "boxes.csv": text}


ELEVEN = "train: train/images\nnames:\n" + "".join(f"  '{n}': {'fox' if n == 10 else n}\n" for n in (10, *range(10)))
ROBOFLOW = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "fox", "supercategory": "pets"}]
CLEAN = {
    "voc decimals": xml(element("fox", [16.2, 7.9, 96.0, 48.0])),
    "voc word as difficult": xml(element("fox", BOX, "<difficult>Unspecified</difficult>")),
    "voc size zero": xml(element("fox", BOX), size=(0, 0)),
    "voc parts": xml(element("fox", BOX, element("ear", [20, 10, 30, 20], tag="part"))),
    "voc stale filename": xml(element("fox", BOX), filename="D:\\before\\DSC_7.png"),
    "voc folders": {"JPEGImages/a.JPG": None, "Annotations/a.xml": voc(element("fox", BOX))},
    "coco gaps": coco([{"id": 77, "name": "owl"}, {"id": 5, "name": "fox"}], category_id=5),
    "coco strings": coco([{"id": 0, "name": "fox"}], category_id="0", image_id="1"),
    "coco floats": coco([{"id": 1, "name": "fox"}], category_id=1, iscrowd=0.0),
    "coco roboflow": coco(ROBOFLOW, category_id=1),
    "yolo foreign path": yolo("train: /home/someone/foxes/train/images\nnames: [fox]\n"),
    "yolo windows path": yolo("train: C:\\foxes\\train\\images\nnames: [fox]\n"),
    "yolo parent path": yolo("train: ../train/images\nnames: [fox]\n"),
    "yolo quoted keys": yolo(ELEVEN, f"10 {ROW}"),
    "yolo tabs and blanks": yolo(label=f"\n0\t{ROW} \n\n"),
    "yolo polygon": yolo(label="0 0.1 0.1 0.6 0.2 0.5 0.6 0.2 0.4"),
    "yolo labelimg": {"a.jpg": None, "a.txt": f"1 {ROW}", "classes.txt": "owl\nfox\n"},
    "yolo darknet": {"obj/a.jpg": None, "obj/a.txt": f"0 {ROW}", "obj.names": "fox\n"},
    "csv column order": table("Class,XMAX,xmin,Filename,ymin,ymax\nfox,96.0,16.0,a.jpg,8,48\n"),
    "csv semicolons": table("filename;class;xmin;ymin;xmax;ymax\na.jpg;fox;16,0;8,0;96,0;48,0\n"),
    "csv title": table("My boxes\n\nimage,label,x,y,w,h\na.jpg,fox,16,8,80,40\n,,,,,\n"),
}


@pytest.mark.parametrize("case", CLEAN)
def test_ordinary_files_are_read_as_meant(case, tmp_path):
    dataset = foveal.read_dataset(lay_out(tmp_path, CLEAN[case]))
    assert (objects(dataset), dataset.problems) == (FOX, [])
    assert "pets" not in dataset.classes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("case", ["voc parts", "coco gaps", "yolo parent path", "yolo labelimg", "csv semicolons"])
def test_files_saved_on_windows_read_alike(case, encoding, tmp_path):
    def resaved(content):
        text = json.dumps(content, indent=1) if isinstance(content, dict) else content
        return text and text.replace("fox", "Héron Cendré").replace("\n", "\r\n").encode(encoding)

    folder = lay_out(tmp_path, {name: resaved(content) for name, content in CLEAN[case].items()})
    assert objects(foveal.read_dataset(folder)) == {"a": [["Héron Cendré", *BOX]]}


@pytest.mark.parametrize(
    ("files", "box", "report"),
    [
        (xml(element("fox", BOX), element("fox", [9, 9, 9, 30])), BOX, "no area"),
        (xml(element("fox", [96, 48, 16, 8])), BOX, "swapped"),
        (xml(element("fox", BOX), element("fox", BOX)), BOX, "twice"),
        (yolo(label="0 0.77 0.35 0.54 0.5"), [80, 8, 160, 48], "clipped"),
    ],
)
def test_faulty_boxes_are_mended_and_reported(files, box, report, tmp_path):
    dataset = foveal.read_dataset(lay_out(tmp_path, files))
    (problem,) = dataset.problems
    assert objects(dataset) == {"a": [["fox", *box]]}
    assert report in problem.message and problem.file.endswith(("a.xml", "a.txt"))


@pytest.mark.parametrize(
    "files", [xml(element("fox", BOX)) | {"b.jpg": None, "b.xml": voc()}, yolo() | {"train/images/b.jpg": None}]
)
def test_images_without_objects_are_background(files, tmp_path):
    assert objects(foveal.read_dataset(lay_out(tmp_path, files))) == FOX | {"b": []}


BOMB = "a: &a [x, x]\n" + "".join(
    f"{'a' * n}: &{'a' * n} [{', '.join(['*' + 'a' * (n - 1)] * 9)}]\n" for n in range(2, 30)
)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (yolo(label="0 56 28 80 40"), "a.txt: line 1 holds pixels"),
        (yolo(label=f"3 {ROW}"), "a.txt: line 1 has class 3"),
        (yolo(f"{BOMB}train: train/images\nnames: *{'a' * 29}\n"), "data.yaml: not a valid"),
        (yolo("names: " + "[" * 5000), "data.yaml: not a valid"),
        (xml(element("fox", ["nan", 1, 2, 3])), "a.xml: <xmin> is 'nan'"),
        (
            {"a.jpg": None, "a.xml": '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>'},
            "a.xml: declares XML entities",
        ),
        ({"a.jpg": None, "a.xml": "<annotation>" + " " * 2**24}, "a.xml: larger than the limit"),
        ({"a.jpg": None, "a.json": '{"images": [], "categories": [], "info": ' + "[" * 10**6}, "a.json: not a valid"),
        (xml(element("fox", BOX)) | CLEAN["coco gaps"], "several formats"),
        ({"a.jpg": None}, "no labels"),
    ],
)
def test_what_cannot_be_read_names_its_cause(files, cause, tmp_path, command):
    done = command("check", lay_out(tmp_path, files))
    assert done.status == 1 and cause in done.err and done.err.count("\n") == 1


def test_vocdevkit_with_several_years(tmp_path):
    files = {}
    for year, lists in {"VOC2007": {"trainval": "a", "test": "b"}, "VOC2012": {"train": "c", "val": "d"}}.items():
        for split, name in lists.items():
            files[f"{year}/ImageSets/Main/{split}.txt"] = f"{name}\n"
            files |= {f"{year}/JPEGImages/{name}.jpg": None, f"{year}/Annotations/{name}.xml": voc(element("fox", BOX))}
    splits = foveal.read_dataset(lay_out(tmp_path, files)).splits
    assert {name: [s.path.stem for s in samples] for name, samples in splits.items()} == {
        "train": ["a", "c"],
        "val": ["d"],
        "test": ["b"],
    }


def test_class_folders_match_by_name_and_ignore_clutter(tmp_path):
    files = dict.fromkeys(["train/ant/1.jpg", "train/bee/2.JPG", "train/cat/3.png", "valid/cat/4.jpg"])
    files |= dict.fromkeys(["train/.DS_Store", "train/ant/._1.jpg", "train/bee/Thumbs.db"], b"junk")
    dataset = foveal.read_dataset(lay_out(tmp_path, files))
    assert (dataset.classes, dataset.problems) == (["ant", "bee", "cat"], [])
    assert {name: [s.class_ids[0] for s in samples] for name, samples in dataset.splits.items()} == {
        "train": [0, 1, 2],
        "val": [2],
    }


def test_cifars_binary_archive(tmp_path):
    planes = np.random.default_rng(0).integers(256, size=(3, 32, 32), dtype=np.uint8)
    parts = {
        "data_batch_1.bin": b"\1" + planes.tobytes(),
        "test_batch.bin": bytes(3073),
        "batches.meta.txt": b"ant\nbee\n",
    }
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, content in parts.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    dataset = foveal.read_dataset(tmp_path)
    (sample,) = dataset.splits["train"]
    assert dataset.classes[sample.class_ids[0]] == "bee"
    assert np.array_equal(sample.pixels, planes.transpose(1, 2, 0))


def test_check_names_shared_and_damaged_images(tmp_path, command):
    names = ["train/ant/1.jpg", "train/bee/2.jpg", "val/bee/3.jpg"]
    lay_out(
        tmp_path, {name: bytes(encode_image(synthetic_image((160, 80), seed), name)) for seed, name in enumerate(names)}
    )
    content = (tmp_path / "train/ant/1.jpg").read_bytes()
    lay_out(tmp_path, {"val/ant/copy.jpg": content, "train/bee/cut.jpg": content[: len(content) // 2]})
    done = command("check", tmp_path, "--json")
    assert done.status == 1
    assert done.rows[0]["shared"] == [[str(tmp_path / "train/ant/1.jpg"), str(tmp_path / "val/ant/copy.jpg")]]
    assert done.rows[0]["splits"]["train"] == {"images": 2, "classes": {"ant": 1, "bee": 1}}
    assert "cut.jpg" in command("check", tmp_path).out


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("bccd", {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}),
        ("coco50", {"val": (50, 382)}),
        ("imagenette-mini", {"train": (300, 0), "val": (150, 0)}),
    ],
)
def test_real_sets_have_their_counts(name, counts, real):
    splits = foveal.read_dataset(real / "data" / name).splits
    assert {key: (len(samples), sum(len(s.boxes) for s in samples)) for key, samples in splits.items()} == counts


def test_three_real_formats_give_the_same_boxes(real):
    folder = real / "data/voc100"
    first, *others = (
        objects(foveal.read_dataset(folder / labels, images=folder / "images"))
        for labels in ("voc", "coco/instances_v2.json", "darknet")
    )
    assert sum(map(len, first.values())) == 273
    for other in others:
        assert {name: sorted(rows) for name, rows in other.items()} == {
            name: sorted(rows) for name, rows in first.items()
        }
