"""Labels in formats that foveal does not read. They are named, so that their images never pass as unlabelled."""

import os
import re

from foveal.data import images
from foveal.data.pairing import ImageIndex

_TO_CSV = "Write its boxes to a CSV file with the columns filename, class, xmin, ymin, xmax, ymax"
_EXPORT = "Export the project again as COCO, VOC or YOLO"
_SAVE = "Save its table as CSV, beside the image files"
UNKNOWN = f"labels in a format that foveal does not read. {_TO_CSV}, or its classes to one with filename, class"

_NUMBER = r"-?\d++(?:\.\d++)?"
_SIGNATURES = [
    (r"\A\s*+(?:-?\d++,){7}-?\d++,?\s", "VisDrone's", _TO_CSV),
    (rf"\A\s*+\d++, ?-?\d++(?:, ?{_NUMBER}){{7,8}}\s", "MOTChallenge's", _TO_CSV),
    (rf"\A(?:imagesource:|\s*+(?:{_NUMBER} ){{8}}[A-Za-z])", "DOTA's", _TO_CSV),
    (r"shape_attributes", "the VGG Image Annotator's", "Export the project again as COCO"),
    (r'"classTitle"', "Supervisely's", _EXPORT),
    (r'"boundingBox"', "VoTT's", "Export the project again as Pascal VOC"),
    (r'"data_row"|"Labeled Data"', "Labelbox's", _EXPORT),
    (r'"box2d"', "BDD100K's", _TO_CSV),
    (r'"source-ref"', "SageMaker Ground Truth's", _TO_CSV),
    (r'"imgHeight"', "Cityscapes'", _TO_CSV),
    (r'"label"[^{}]{0,200}"coordinates"\s*+:\s*+\{', "Create ML's", _EXPORT),
    (r"<polygon>\s*+(?:<username>[^<]*+</username>\s*+|<username ?/>\s*+)?<pt>", "the LabelMe web tool's", _EXPORT),
    (r"<box top=", "dlib's", _TO_CSV),
    (r'""rectanglelabels""', "Label Studio's CSV", "Export the project again as JSON"),
]
_CONTAINERS = {
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".numbers"], f"a spreadsheet, which may hold labels. {_SAVE}"),
    **dict.fromkeys([".parquet", ".arrow", ".feather"], f"an Arrow table, which foveal does not read. {_SAVE}"),
    **dict.fromkeys([".record", ".tfrecord", ".tfrecords"], f"TFRecords, which foveal does not read. {_EXPORT}"),
    ".mat": f"a MATLAB file, which may hold labels. {_SAVE}",
}
_LISTED_IMAGE = re.compile(
    r"(?:\d++\s++)?(?:\S*[/\\])?(?P<folder>[^/\\\s]++)[/\\][^/\\\s,;]++(?:[\s,;]++(?P<label>[\w-]++))?\s*+"
)
_WORD = re.compile(r"""[^\s,;|"'<>=\[\]{}]+""")


def by_suffix(file: str) -> str | None:
    return _CONTAINERS.get(os.path.splitext(file)[1].lower())


def by_signature(start: str) -> str | None:
    """What a file that begins so is, and how to convert it."""
    for pattern, owner, cure in _SIGNATURES:
        if re.search(pattern, start + "\n"):
            return f"labels in {owner} format, which foveal does not read. {cure}"
    return None


def names_images(start: str, index: ImageIndex) -> bool:
    """Whether a text names one of the images in full, or half of its first lines name one without its suffix."""
    if any(word.lower().endswith(images.SUFFIXES) and index.has_name(word) for word in _WORD.findall(start)):
        return True
    lines = start.splitlines()[:100]
    return 2 * sum(any(map(index.has_name, _WORD.findall(line)[:50])) for line in lines) >= len(lines) > 0


def repeats_folders(start: str) -> bool:
    """Whether a text only lists images in their folders, at most with a serial number and a label for the folder."""
    pairs = set[tuple[str, str]]()
    for line in start.splitlines()[:-1] or [start]:  # the last may be cut
        if match := _LISTED_IMAGE.fullmatch(line[:999]):
            pairs |= {(match["folder"], match["label"])} if match["label"] else set()
        elif len(line.split()) > 1 or "," in line:
            return False
    return len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
