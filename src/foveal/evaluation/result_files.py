"""Detections as the COCO and VOC evaluation servers take them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from foveal.boxes import xyxy_to_xywh
from foveal.data.sample import Dataset, Sample
from foveal.evaluation.scores import Scores
from foveal.outputs import OutputFolder
from foveal.results import Detections

COCO_FILE = "detections.json"
_MAX_NAME_BYTES = 150


class ResultFiles:
    """`detections.json`, with the data's original ids where it has any, and `voc/` with a file per class.

    Making it checks that the files may be written, so that a refusal does not wait for the scores.
    """

    def __init__(self, folder: Path, dataset: Dataset, split: str) -> None:
        self._folder, self._dataset = OutputFolder(folder), dataset
        self._voc_files = [f"voc/comp4_det_{split}_{name}.txt" for name in _file_names(dataset.classes)]
        self._folder.require_writable([COCO_FILE, *self._voc_files], "save")

    def write(self, scores: Scores, voc_shift: float) -> None:
        coco_rows = []
        voc_lines: defaultdict[int, bytearray] = defaultdict(bytearray)
        for sample, found in zip(scores.samples, scores.results, strict=True):
            assert isinstance(found, Detections)
            coco_rows.append(msgspec.json.encode(list(self._coco_rows(sample, found)))[1:-1])
            name = _escape(r"[\s%\ud800-\udfff]", sample.path.stem)  # VOC's rows are split at spaces
            columns = found.class_ids.tolist(), found.scores.tolist(), (found.boxes + voc_shift).tolist()
            for class_id, score, (x1, y1, x2, y2) in zip(*columns, strict=True):
                voc_lines[class_id] += f"{name} {score:.6f} {x1:.1f} {y1:.1f} {x2:.1f} {y2:.1f}\n".encode()
        self._folder.write(COCO_FILE, b"[%s]" % b",".join(filter(None, coco_rows)))
        for class_id, name in enumerate(self._voc_files):
            self._folder.write(name, bytes(voc_lines[class_id]))

    def _coco_rows(self, sample: Sample, found: Detections) -> Iterator[dict[str, Any]]:
        image_id = _escape(r"[\ud800-\udfff]", sample.path.stem) if sample.image_id is None else sample.image_id
        original_ids = self._dataset.original_ids
        columns = found.class_ids.tolist(), found.scores.tolist(), xyxy_to_xywh(found.boxes.astype(float)).tolist()
        for class_id, score, bbox in zip(*columns, strict=True):
            category_id = original_ids[class_id] if original_ids else class_id
            yield {"image_id": image_id, "category_id": category_id, "bbox": bbox, "score": score}


def _file_names(classes: Sequence[str]) -> list[str]:
    """A name for each class that any file system takes. Names that are long or alike end in the class's number."""
    escaped = [_escape(r'[\x00-\x20%/\\:*?"<>|\ud800-\udfff]', name) for name in classes]
    names = [name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore") for name in escaped]
    uses = Counter(name.casefold() for name in names)
    return [
        name if name == whole and uses[name.casefold()] == 1 else f"{name}%{class_id}"
        for class_id, (name, whole) in enumerate(zip(names, escaped, strict=True))
    ]


def _escape(pattern: str, text: str) -> str:
    """Percent-encode the characters that match, as in a URL."""
    return re.sub(pattern, lambda match: quote(match[0], safe="", errors="surrogateescape"), text)
