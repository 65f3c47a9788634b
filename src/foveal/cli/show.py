"""Results as text for people, or as JSON. Text is made from the same facts as the JSON."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from foveal.distributed import rank
from foveal.files import REPORT_FILE
from foveal.progress import log_local, printable

if TYPE_CHECKING:
    from foveal.runtime.predictor import Prediction

Facts = Mapping[str, Any]
_FEW_IMAGES = 100
"""A score from fewer images is printed with its interval."""
_MAX_ALIKE = 5
_METRICS = {
    "top1": "top-1",
    "top5": "top-5",
    "voc07": "VOC07",
    "voc": "VOC",
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
}


def result(facts: Facts, describe: Callable[[Facts], Iterable[str]], as_json: bool) -> None:
    """Print a verb's result."""
    if rank() == 0:
        for line in [json.dumps(facts)] if as_json else map(printable, describe(facts)):
            _print(line)


def predictions(found: Iterable[Prediction], as_json: bool) -> int:
    """Print a line per image or frame as it comes, and return the exit status: 1 if any could not be done."""
    failed = 0
    for prediction in found:
        if prediction.error:
            failed += 1
            log_local(prediction.error)
        else:
            _print(json.dumps(prediction.to_dict()) if as_json else printable(_summary(prediction.to_dict())))
    return int(failed > 0)


def training(facts: Facts) -> Iterator[str]:
    yield f"{facts['model']}: {_figures(facts['best'])} on the validation images."
    yield from _uncertainty(facts["best"])
    yield from _weakest(facts["best"].get("per_class", {}))
    yield f"To see what it gets wrong, open {os.path.join(os.path.dirname(facts['model']), REPORT_FILE)}."


def scores(facts: Facts) -> Iterator[str]:
    names = [name for name in _METRICS if name in facts and name != "ap75"]
    count = "images" if "top1" in facts else "objects"
    columns = ["precision", "recall", *(["conf"] if count == "objects" else [])]
    names = [name for name in names if name not in ("top1", "voc07")]
    rows = [[name, row[count], *map(row.get, [*columns, *names])] for name, row in facts["per_class"].items()]
    yield from _table(["class", count, *columns, *map(_METRICS.get, names)], rows)
    yield f"{facts['split']}, {facts['images']} images: {_figures(facts)}"
    yield from _uncertainty(facts)
    yield from _weakest(facts["per_class"])
    if facts.get("max_detections", 100) != 100:
        yield f"The images are dense, so AP counts {facts['max_detections']} detections of a class, not COCO's 100."
    if facts["unmatched"]:
        yield f"The model does not know, and is not scored on: {', '.join(facts['unmatched'])}"
    yield from _problems([problem for problem in facts["problems"] if problem["skipped"]])


def labelled(facts: Facts) -> Iterator[str]:
    images = facts["images"]
    yield f"{facts['out']}: {len(images)} images, model-labelled as {facts['format']}. The least certain:"
    rows = [[row["image"], row["objects"], row["uncertainty"]] for row in images[:10]]
    yield from _table(["image", "objects", "uncertainty"], rows)
    yield from _problems(facts["problems"])


def dataset(facts: Facts) -> Iterator[str]:
    splits = facts["splits"]
    yield f"{facts['format']}, to {facts['task']}: {len(facts['classes'])} classes"
    yield from facts["decisions"]
    totals = ["images", "background", "boxes"] if facts["task"] == "detect" else ["images"]
    rows = [[name, *(split.get(name, 0) for split in splits.values())] for name in totals]
    rows += [[f"  {name}", *(split["classes"][name] for split in splits.values())] for name in facts["classes"]]
    yield from _table(["", *splits], rows)
    for name, split in splits.items():
        if sides := split.get("box_sides"):
            yield f"Box sides in {name}, in pixels: " + ", ".join(f"{key} {value:g}" for key, value in sides.items())
    yield from _problems(facts["problems"])
    yield f"Problems: {len(facts['problems'])}. Images shared between splits: {len(facts['shared'])}."


def imported(facts: Facts) -> Iterator[str]:
    (width, height), classes = facts["size"], facts["classes"]
    names = ", ".join(classes[:3]) + (f" and {len(classes) - 3} more" if len(classes) > 3 else "")
    yield f"{facts['model']}: {facts['architecture']} at {width}x{height}, for {names}."


def exported(facts: Facts) -> Iterator[str]:
    yield f"{facts['model']}: {facts['megabytes']} MB. In f32 it is within {facts['error']:.0e} of PyTorch."
    if int8 := facts["int8"]:
        rows = [[kind, int8[f"{kind}_score"], f"{int8[f'{kind}_ms']:.1f}"] for kind in ("f32", "int8")]
        yield from _table(["", int8["metric"], "ms"], rows)
        yield f"Measured on {int8['images']} images. Sensitive layers kept in float: {int8['in_float']}."


def fields(facts: Facts) -> Iterator[str]:
    rows = [
        [
            row["name"],
            f"{max(row['stride']):g}",
            "{}x{}".format(*row["field"]),
            "yes" if row["global"] else "no",
            round(row["radius"]),
        ]
        for row in facts["levels"]
    ]
    yield from _table(["level", "stride", "field", "global", "effective radius"], rows)
    if facts["objects"]:
        yield facts["objects"]["suggestion"]


def timings(facts: Facts) -> Iterator[str]:
    rows = [
        [
            row["name"],
            f"{row['ms']:.2f}",
            "{:.2f} to {:.2f}".format(*row["ms_quartiles"]),
            f"{row['per_second']:.0f}",
            row["peak_mb"],
        ]
        for row in facts["timings"]
    ]
    return _table(["", "median ms", "quartiles", "images/s", "peak MB"], rows)


def models(facts: Facts) -> Iterator[str]:
    rows = [
        [row["name"], row["task"], "{}x{}".format(*row["size"]), f"{row['parameters']:,}", row["gmac"], _weights(row)]
        for row in facts["models"]
    ]
    return _table(["model", "task", "input", "parameters", "GMAC", "weights"], rows)


def _weights(row: Facts) -> str:
    return f"{row['weights']} ({', '.join(row['tags'])})" if row["tags"] else str(row["weights"])


def _summary(facts: Facts) -> str:
    place = facts["source"] + ("" if facts["frame"] is None else f", frame {facts['frame']}")
    if "top" in facts:
        return f"{place}: " + ", ".join(f"{row['label']} {row['score']:.2f}" for row in facts["top"][:3])
    counts = Counter(row["label"] for row in facts["detections"])
    return f"{place}: " + (", ".join(f"{count} {label}" for label, count in counts.items()) or "nothing")


def _figures(facts: Facts) -> str:
    return ", ".join(f"{label} {facts[name]:.3f}" for name, label in _METRICS.items() if facts.get(name) is not None)


def _uncertainty(facts: Facts) -> Iterator[str]:
    if facts.get("images", _FEW_IMAGES) < _FEW_IMAGES:
        (low, high), name = facts["interval"], "top-1" if "top1" in facts else "AP50"
        yield f"With only {facts['images']} images, the true {name} may lie anywhere from {low:.2f} to {high:.2f}."


def _weakest(per_class: Mapping[str, Facts]) -> Iterator[str]:
    """An average hides a class that is mostly missed."""
    weak = sorted((row["recall"], name) for name, row in per_class.items() if row["recall"] < 0.5)
    for recall, name in weak[:3]:
        total = per_class[name].get("objects") or per_class[name]["images"]
        yield f"It finds only {round(recall * total)} of {total} {name}."


def _problems(problems: Iterable[Facts]) -> Iterator[str]:
    """Many files of one folder with the same mild problem share a line. The JSON names each."""
    groups: dict[object, list[Facts]] = {}
    for problem in problems:
        key = problem["file"] if problem["skipped"] else os.path.dirname(problem["file"])
        groups.setdefault((key, problem["message"]), []).append(problem)
    for first, *others in groups.values():
        if len(others) >= _MAX_ALIKE:
            yield f"{first['file']} and {len(others)} more there: {first['message']}"
        else:
            yield from (f"{problem['file']}: {problem['message']}" for problem in [first, *others])


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [
        ["-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else printable(cell) for cell in row]
        for row in [header, *rows]
    ]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others, strict=True)]) for row in cells)


def _print(line: str) -> None:
    """One write per line, so that processes' lines do not mix. What the console cannot encode is spelt out."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding) + "\n", end="", flush=True)
