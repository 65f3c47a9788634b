"""Rendering Matplotlib figures without a window. Users' text is never read as a formula."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from foveal.fonts import default_font, font_for
from foveal.matplotlib_setup import import_matplotlib

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


def render(paint: Callable[[Any], None], inches: tuple[float, float], kind: str = "png") -> bytes:
    """Let `paint` fill a new figure, and return that as a PNG or SVG file."""
    matplotlib = import_matplotlib()
    content = io.BytesIO()
    # Its UserWarnings are about missing glyphs and empty legends.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = matplotlib.figure.Figure(inches, layout="constrained")
        paint(figure)
        for text in figure.findobj(matplotlib.text.Text):
            if (font := font_for(text.get_text())) not in (None, default_font()):
                text.get_fontproperties().set_file(font)
        figure.savefig(content, format=kind, dpi=130)
    return content.getvalue()
