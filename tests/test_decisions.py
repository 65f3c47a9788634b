"""What is decided on a data set's evidence, what is refused as ambiguous, and that every file is accounted for."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from support import element, lay_out, tiny_detector, voc

import foveal

ROW, BOX = "0.35 0.35 0.5 0.5", [16, 8, 96, 48]
HEADER = "file,class,x1,y1,x2,y2\n"


def images(names):
    return dict.fromkeys(names.split())


def labels(folder):
    """For each image below the folder, its split and then its class or its boxes."""
    dataset = foveal.read_dataset(folder)
    return {
        sample.path.relative_to(folder).as_posix(): [
            split,
            *(dataset.classes[class_id] for class_id in sample.class_ids),
            *sample.boxes.round().tolist(),
        ]
        for split, samples in dataset.splits.items()
        for sample in samples
    }


def coco(*bboxes, size=(160, 80)):
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": size[0], "height": size[1]} for n in range(len(bboxes))],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": bbox} for n, bbox in enumerate(bboxes)],
        "categories": [{"id": 1, "name": "fox"}],
    }


FOX = ["train", "fox", BOX]
READ = {
    "a namesake in another camera's folder": (
        images("images/cam1/2.jpg images/cam2/1.jpg")
        | {"labels/cam1/1.xml": voc(element("owl", BOX)), "labels/cam1/2.xml": voc(element("fox", BOX))},
        {"images/cam1/2.jpg": FOX},
    ),
    "a namesake in another split": (
        images("train/a.jpg valid/b.jpg")
        | {"train/_annotations.csv": f"{HEADER}a.jpg,fox,16,8,96,48\nb.jpg,owl,1,1,9,9"},
        {"train/a.jpg": FOX},
    ),
    "a label that keeps its image's suffix": (
        images("a.jpg a.png") | {"a.png.txt": f"0 {ROW}", "a.jpg.txt": "", "classes.txt": "fox"},
        {"a.png": FOX, "a.jpg": ["train"]},
    ),
    "an image whose label is misnamed is no background": (
        images("a.jpg b.jpg") | {"a.txt": f"0 {ROW}", "b (1).txt": f"0 {ROW}", "classes.txt": "fox"},
        {"a.jpg": FOX},
    ),
    "an image with foreign labels is no background": (
        images("a.jpg b.jpg") | {"a.txt": f"0 {ROW}", "b.json": '{"classTitle": "fox"}', "classes.txt": "fox"},
        {"a.jpg": FOX},
    ),
    "a split without labels is no background": (
        images("images/train/a.jpg images/test/b.jpg") | {"labels/train/a.txt": f"0 {ROW}", "classes.txt": "fox"},
        {"images/train/a.jpg": FOX},
    ),
    "an empty line among names that a label shows to count": (
        images("a.jpg") | {"a.txt": f"2 {ROW}", "classes.txt": "owl\n\nfox"},
        {"a.jpg": FOX},
    ),
    "bad rows cost their images": (
        images("a.jpg b.jpg c.jpg d.jpg")
        | {"x.csv": f'{HEADER}b.jpg,"fox,1,1,9,9\na.jpg,fox,16,8,96,48\nc.jpg,fox,1,?,9,9\nd.jpg,fox,,,,'},
        {"a.jpg": FOX},
    ),
    "a bad annotation costs its image": (
        images("0.jpg 1.jpg 2.jpg") | {"x.json": coco([16, 8, 80, 40], "none", [float("nan")] * 4)},
        {"0.jpg": FOX},
    ),
    "thousands beside decimal commas": (
        images("a.jpg") | {"x.csv": "file;class;x1;y1;x2;y2\na.jpg;fox;16,25;8;1.200;48"},
        {"a.jpg": ["train", "fox", [16, 8, 160, 48]]},
    ),
    "corners in a COCO file": (
        {f"{n}.jpg": None for n in range(5)} | {"x.json": coco(*[[100, 50, 150, 70]] * 5)},
        {f"{n}.jpg": ["train", "fox", [100, 50, 150, 70]] for n in range(5)},
    ),
    "images resized after labelling": (
        images("0.jpg") | {"x.json": coco([160, 80, 800, 400], size=(1600, 800))},
        {"0.jpg": FOX},
    ),
    "splits named beside each other": (
        images("pets_train/ant/a.jpg pets_train/bee/b.jpg pets_test/ant/c.jpg Evaluation/bee/d.jpg"),
        {
            "pets_train/ant/a.jpg": ["train", "ant"],
            "pets_train/bee/b.jpg": ["train", "bee"],
            "pets_test/ant/c.jpg": ["test", "ant"],
            "Evaluation/bee/d.jpg": ["val", "bee"],
        },
    ),
    "a folder around each split's classes": (
        images("train/data/ant/a.jpg train/data/bee/b.jpg val/ant/day1/c.jpg"),
        {
            "train/data/ant/a.jpg": ["train", "ant"],
            "train/data/bee/b.jpg": ["train", "bee"],
            "val/ant/day1/c.jpg": ["val", "ant"],
        },
    ),
    "a placeholder for no finding": (
        images("a.jpg b.jpg") | {"x.csv": f"{HEADER}a.jpg,fox,16,8,96,48\nb.jpg,No finding,0,0,1,1"},
        {"a.jpg": FOX, "b.jpg": ["train"]},
    ),
    "a subset of any name": (
        images("images/Batch/a.jpg images/Test/b.jpg")
        | {
            "labels/Batch/a.txt": f"0 {ROW}",
            "labels/Test/b.txt": "",
            "data.yaml": "Batch: Batch.txt\nTest: Test.txt\nnames: [fox]",
        }
        | {"Batch.txt": "data/images/Batch/a.jpg", "Test.txt": "data/images/Test/b.jpg"},
        {"images/Batch/a.jpg": FOX, "images/Test/b.jpg": ["test"]},
    ),
    "a class called train": (
        images("train/a.jpg bus/b.jpg"),
        {"train/a.jpg": ["train", "train"], "bus/b.jpg": ["train", "bus"]},
    ),
    "files that agree with class folders": (
        images("ant/a.jpg bee/b.jpg") | {"x.csv": "path,label\nant/a.jpg,0\nbee/b.jpg,1", "x.txt": "ant/a.jpg 0\n"},
        {"ant/a.jpg": ["train", "ant"], "bee/b.jpg": ["train", "bee"]},
    ),
}


@pytest.mark.parametrize("case", READ)
def test_evidence_decides_and_every_file_is_accounted_for(case, tmp_path):
    files, wanted = READ[case]
    assert labels(lay_out(tmp_path, files)) == wanted
    named = " ".join(map(str, foveal.read_dataset(tmp_path).problems))
    assert [
        name for name, content in files.items() if content is None and name not in {*wanted} and name not in named
    ] == []


FOLDERS = images("cam1/a.jpg cam2/b.jpg")
REFUSED = {
    "1.200 may be a decimal or thousands": FOLDERS | {"x.csv": "file;class;x1;y1;x2;y2\na.jpg;fox;16;8;1.200;48"},
    "a corner and a size or two corners": FOLDERS | {"x.csv": 'file,class,bbox\na.jpg,fox,"[1, 2, 30, 40]"'},
    "fractions of the image, and 1 in pixels": FOLDERS | {"x.csv": f"{HEADER}a.jpg,fox,.1,.1,.5,.5\nb.jpg,fox,1,1,9,9"},
    "has a box but no image": FOLDERS | {"x.csv": f"{HEADER}a.jpg,fox,1,1,9,9\n,fox,2,2,9,9"},
    "count from 1": FOLDERS | {"cam1/a.txt": f"1 {ROW}", "cam2/b.txt": f"2 {ROW}", "classes.txt": "owl\nfox"},
    "line 2 is empty": FOLDERS | {"cam1/a.txt": f"2 {ROW}", "classes.txt": "owl\n\nfox\nant"},
    "`nc` is 3": FOLDERS | {"cam1/a.txt": f"1 {ROW}", "data.yaml": "nc: 3\nnames: [owl, fox]"},
    "a key is given twice": FOLDERS | {"cam1/a.txt": f"0 {ROW}", "data.yaml": "names: {0: owl, 0: fox}"},
    "boxes.txt: labels in a format": FOLDERS | {"boxes.txt": "1 1.0 2.0 30.0 40.0"},
    "'owl' twice": FOLDERS | {"cam1/a.txt": f"1 {ROW}", "data.yaml": "names: [owl, owl]"},
    "polygons, or boxes with keypoints": FOLDERS | {"cam1/a.txt": f"0 {ROW} 0.3 0.3 0.4 0.4"},
    "give different classes": images("cam1/c.jpg") | FOLDERS | {"x.csv": "file,label\na.jpg,ant\nc.jpg,bee"},
    r"outer folders \(day, night\) or the inner": images("day/ok/a.jpg day/bad/b.jpg night/ok/c.jpg night/bad/d.jpg"),
    "no labels": images("train/a.jpg test/b.jpg"),
    "has images but no labels": images("photos/a.jpg masks/a.png"),
    "x.xlsx: a spreadsheet": FOLDERS | {"x.xlsx": b"PK"},
    "VGG Image Annotator": FOLDERS | {"via.json": {"a.jpg": {"regions": [{"shape_attributes": {}}]}}},
    "DOTA": FOLDERS | {"cam1/a.txt": "1 1 9 1 9 9 1 9 plane 0"},
    "list.txt: labels in a format": FOLDERS | {"list.txt": "cam1/a.jpg 1,1,9,9,0\ncam2/b.jpg 2,2,9,9,1\n"},
    "x.json: labels in a format": FOLDERS | {"x.json": {"a.jpg": "ant", "b.jpg": "bee"}},
    "x.csv: labels in a format": FOLDERS | {"x.csv": "file,label,x,y\na.jpg,fox,1,1"},
    "a.txt: labels in a format": FOLDERS | {"cam1/a.txt": f"fox {ROW}", "data.yaml": "names: [fox]"},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_two_readings_and_unknown_formats_are_refused(cause, tmp_path):
    with pytest.raises(foveal.FovealError, match=cause):
        foveal.read_dataset(lay_out(tmp_path, REFUSED[cause]))


def test_stray_files_are_named_and_clutter_is_not(tmp_path):
    strays = {"ant/raw.dng": b"", "minutes.docx": b"", "loose.jpg": None}
    clutter = {"README.txt": "See ant/a.jpg", "ant/Thumbs.db": b"", "ant/a.xmp": "", "train.py": ""}
    dataset = foveal.read_dataset(lay_out(tmp_path, images("ant/a.jpg bee/b.jpg") | strays | clutter))
    assert {problem.file for problem in dataset.problems} == {str(tmp_path / name) for name in strays}


def portrait():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (160, 80)).save(content := io.BytesIO(), "JPEG", exif=exif)
    return content.getvalue()


@pytest.mark.parametrize(
    ("telling", "wanted"), [([10, 100, 20, 50], [10, 20, 40, 60]), ([100, 10, 50, 20], [20, 10, 60, 40])]
)
def test_one_box_shows_which_way_up_all_were_drawn(telling, wanted, tmp_path):
    lay_out(tmp_path, {"0.jpg": portrait(), "1.jpg": portrait(), "x.json": coco(telling, [10, 20, 30, 40])})
    assert labels(tmp_path)["1.jpg"] == ["train", "fox", wanted]


def test_kittis_dont_care_is_ignored_for_every_class(tmp_path):
    lines = [f"{name} 0 0 0 {x} 8 96 48 1 1 1 0 0 0 0" for name, x in [("Car", 1), ("Van", 2), ("DontCare", 3)]]
    (sample,) = foveal.read_dataset(lay_out(tmp_path, {"a.png": None, "a.txt": "\n".join(lines)})).splits["train"]
    assert (sample.class_ids.tolist(), sample.crowd.tolist()) == ([0, 1, 0, 1], [False, False, True, True])


def test_a_half_labelled_folder_is_not_taught_as_background_unasked(tmp_path, capsys):
    data = lay_out(tmp_path / "set", {f"{n}.jpg": None for n in range(12)} | {f"{n}.txt": f"0 {ROW}" for n in range(4)})
    with pytest.raises(foveal.FovealError, match="8 of 12 images have no label file"):
        foveal.train(data, out=tmp_path / "run", epochs=1, **tiny_detector)
    for choice, count in [("skip", 3), ("background", 10)]:
        foveal.train(data, out=tmp_path / choice, epochs=1, unlabelled=choice, **tiny_detector)
        assert f"{count} images to train on" in capsys.readouterr().err


def test_check_gives_its_reasons_and_draws_the_labels(tmp_path, command):
    data = lay_out(tmp_path / "set", {"0.jpg": None, "x.json": json.dumps(coco([0.25, 0.5, 0.5, 0.4]))})
    assert "Boxes are fractions of the image, since" in command("check", data, "--save", tmp_path / "out").out
    sheet = foveal.read_image(tmp_path / "out/samples-train.jpg").astype(int)
    edge, inside = sheet[150, 4 + 98], sheet[150, 200]
    assert np.abs(edge - inside).max() > 60 and np.abs(inside - foveal.read_image(data / "0.jpg")[0, 0]).max() < 9
