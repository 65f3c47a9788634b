"""Detections as the COCO and VOC evaluation servers take them."""

from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from foveal import boxes as geometry
from foveal import files
from foveal.data.sample import Dataset
from foveal.evaluation.scores import Scores
from foveal.results import Detections


def save_results(scores: Scores, dataset: Dataset, folder: Path, voc_shift: float) -> None:
    """Write `detections.json`, with the data's original ids where it has any, and `voc/` with a file per class."""
    rows: list[dict[str, Any]] = []
    lines: defaultdict[int, list[str]] = defaultdict(list)
    for sample, found in zip(scores.samples, scores.results, strict=True):
        assert isinstance(found, Detections)
        name, boxes = sample.path.stem, found.boxes.astype(float)
        columns = found.class_ids, found.scores, geometry.to_xywh(boxes), boxes + voc_shift
        for class_id, score, bbox, corners in zip(*(column.tolist() for column in columns), strict=True):
            image = name if sample.image_id is None else sample.image_id
            category = dataset.original_ids[class_id] if dataset.original_ids else class_id
            rows.append({"image_id": image, "category_id": category, "bbox": bbox, "score": score})
            lines[class_id].append(f"{name} {score:.6f} {' '.join(f'{value:.1f}' for value in corners)}\n")
    files.write(folder / "detections.json", msgspec.json.encode(rows))
    for class_id, label in enumerate(dataset.classes):
        safe = quote(label, safe="")  # a class name may hold a slash
        files.write(folder / "voc" / f"comp4_det_{scores.split}_{safe}.txt", "".join(lines[class_id]).encode())
