"""The page's figures, as SVG. Each panel is a figure of its own, so that a row of them can wrap on a phone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from foveal import plots
from foveal.arrays import ImageArray
from foveal.boxes import denormalise_boxes
from foveal.data.images import image_size
from foveal.inspection.comparison import SIDE, Picture
from foveal.inspection.effective import Answer, Heatmap

Facts = Mapping[str, Any]
_PANEL, _CHART = (2.3, 2.4), (4.6, 2.9)
_COLOURS = ("#0072b2", "#e69f00", "#d55e00", "#009e73")  # apart for colour-blind readers too
_DIFFERENCE = "wide minus narrow weight"


def _figure(paint: Callable[[Any], None], inches: tuple[float, float], title: str = "") -> bytes:
    def on_one_axes(figure: Any) -> None:
        axes = figure.subplots()
        axes.set_title(title[:48], size=9)
        paint(axes)

    return plots.render(on_one_axes, inches, "svg")


def growth(layers: Sequence[Facts], side: int) -> bytes:
    def paint(axes: Any) -> None:
        axes.plot(
            range(1, len(layers) + 1), [max(layer["field"]) for layer in layers], ".-", color=_COLOURS[0], label="field"
        )
        axes.plot(
            range(1, len(layers) + 1), [max(layer["stride"]) for layer in layers], color=_COLOURS[1], label="stride"
        )
        axes.axhline(side, color="grey", linestyle=":", label="input")
        axes.set(xlabel="layer, in the order of running", ylabel="pixels")
        axes.legend()

    return _figure(paint, _CHART)


def field(heat: Heatmap, title: str) -> bytes:
    def paint(axes: Any) -> None:
        from matplotlib.patches import Circle

        axes.imshow(np.sqrt(heat.values), cmap="magma", vmin=0)
        axes.add_patch(Circle(heat.centre, heat.radius(), fill=False, color="white", linewidth=0.8))
        axes.set_axis_off()

    return _figure(paint, _PANEL, title)


def overlay(pixels: ImageArray, answer: Answer, aspect: float, title: str) -> bytes:
    """`aspect` is a pixel's height over its width, which undoes the network's stretching."""

    def paint(axes: Any) -> None:
        from matplotlib.patches import Rectangle

        smooth = np.asarray(cv2.GaussianBlur(answer.heat, (0, 0), max(pixels.shape) / 80), float)
        smooth = smooth / max(smooth.max(), 1e-300)
        axes.imshow((0.75 * pixels).astype(np.uint8))
        axes.imshow(smooth, cmap="magma", alpha=0.9 * smooth.clip(0) ** 0.7, vmin=-0.3, aspect=aspect)
        if answer.box:
            x1, y1, x2, y2 = denormalise_boxes(np.array(answer.box), image_size(pixels)) - 0.5
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="white", linewidth=1))
        axes.set_axis_off()

    return _figure(paint, _PANEL, title)


def taps(picture: Picture, title: str) -> bytes:
    def paint(axes: Any) -> None:
        for row, cells in reversed(list(enumerate(picture.taps))):
            axes.scatter(*np.nonzero(cells)[::-1], s=9 + 17 * row, marker="s", color=_COLOURS[row], linewidths=0)
        axes.set(xlim=(-0.5, SIDE - 0.5), ylim=(SIDE - 0.5, -0.5), aspect=1, xticks=[], yticks=[], facecolor="#f3f3f3")
        axes.spines[:].set_visible(False)

    return _figure(paint, _PANEL, title)


def by_unit(experiment: Facts) -> bytes:
    def paint(axes: Any) -> None:
        means, errors = (np.array([unit[key] for unit in experiment["units"].values()]) for key in ("mean", "error"))
        for column, factor in enumerate(experiment["factors"]):
            places = np.arange(1, len(means) + 1)
            axes.errorbar(
                places, means[:, column], errors[:, column], fmt=".-", color=_COLOURS[column], label=f"{factor}x"
            )
        axes.set(xlabel="unit, in the order of running", ylabel=_DIFFERENCE)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()

    return _figure(paint, _CHART, f"Mean of {experiment['images']} images")


def by_channel(experiment: Facts, name: str) -> bytes:
    def paint(axes: Any) -> None:
        for factor, values, colour in zip(
            experiment["factors"], experiment["units"][name]["channels"], _COLOURS, strict=False
        ):
            runs = np.array_split(np.arange(len(values)), min(32, len(values)))
            axes.plot(
                [run.mean() for run in runs],
                [np.take(values, run).mean() for run in runs],
                ".-",
                color=colour,
                label=f"{factor}x",
            )
        axes.set(xlabel="channel, averaged with its neighbours", ylabel=_DIFFERENCE)
        axes.legend()

    return _figure(paint, _CHART, f"The first image, in {name}")


def by_class(experiment: Facts, name: str) -> bytes:
    def paint(axes: Any) -> None:
        classes = experiment["units"][name]["by_class"]
        for factor, values, colour in zip(
            experiment["factors"], zip(*classes.values(), strict=True), _COLOURS, strict=False
        ):
            axes.plot(values, "o" if len(classes) < 30 else ".", color=colour, label=f"{factor}x")
        if len(classes) < 30:
            axes.set_xticks(range(len(classes)), [label[:16] for label in classes], rotation=45, ha="right")
        axes.set(ylabel=_DIFFERENCE)
        axes.legend()

    return _figure(paint, _CHART, f"By class, in {name}")


def objects(sizes: Facts, levels: Sequence[Facts]) -> bytes:
    def paint(axes: Any) -> None:
        axes.stairs(sizes["counts"], sizes["edges"], fill=True, color="#c8c8c8")
        for row, level in enumerate(levels):
            height, span = max(sizes["counts"]) * (1.1 + 0.12 * row), [max(level["stride"]), 2 * level["radius"]]
            axes.plot(span, [height] * 2, "|-", color=_COLOURS[0])
            axes.annotate(f"level {row + 1}", (max(span), height), (4, -2), textcoords="offset points", size=7)
        axes.set(xscale="log", xlabel="side in the network's pixels", ylabel="objects")
        axes.xaxis.set_major_formatter("{x:g}")

    return _figure(paint, _CHART)
