"""The inspection as one self-contained HTML page."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from foveal.arrays import ImageArray
from foveal.inspection import figures
from foveal.inspection.comparison import Picture
from foveal.inspection.effective import Answer, Heatmap
from foveal.progress import printable


def render(
    facts: Mapping[str, Any],
    heats: Mapping[str, Heatmap],
    answers: Sequence[tuple[ImageArray, Answer, float]],
    blocks: Mapping[str, Picture],
) -> str:
    """`answers` holds each explained image with its pixels' aspect."""
    levels = zip(facts["levels"], heats.values(), strict=True)
    explained = zip(facts["answers"], answers, strict=True)
    groups: dict[str, Iterable[tuple[str, bytes]]] = {
        "growth": [("Field and stride by layer", figures.growth(facts["layers"], max(facts["size"])))],
        "fields": [
            _titled(f"stride {max(row['stride']):.0f}, radius {row['radius']:.0f}", figures.field, heat)
            for row, heat in levels
        ],
        "answers": [_titled(f"{row['label']} {row['score']:.2f}", figures.overlay, *each) for row, each in explained],
        "sizes": [("Object sizes", figures.objects(facts["objects"], facts["levels"]))] if facts["objects"] else [],
        "selection": _selection(facts["enlargement"]) if facts["enlargement"] else [],
        "taps": [_titled(title, figures.taps, picture) for title, picture in blocks.items()],
        "blocks": [_titled(title, figures.field, picture.heat) for title, picture in blocks.items()],
    }
    template = jinja2.Template(
        resources.files("foveal.inspection").joinpath("page.html").read_text("utf-8"), autoescape=True
    )
    embedded = {name: [(title, _address(content)) for title, content in group] for name, group in groups.items()}
    return str(template.render(facts=facts, **embedded))


def _titled(title: str, draw: Callable[..., bytes], *arguments: object) -> tuple[str, bytes]:
    return printable(title), draw(*arguments, printable(title))


def _selection(experiment: Mapping[str, Any]) -> list[tuple[str, bytes]]:
    units = experiment["units"]
    middle = list(units)[(len(units) - 1) // 2]
    charts = [("By unit", figures.by_unit(experiment)), ("By channel", figures.by_channel(experiment, middle))]
    return charts + ([("By class", figures.by_class(experiment, middle))] if len(units[middle]["by_class"]) > 1 else [])


def _address(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
