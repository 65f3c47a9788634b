"""One self-contained page on a model's errors. Its script works out every figure for the thresholds that are set."""

from importlib import resources
from pathlib import Path

import jinja2

from foveal import files
from foveal.card import Card
from foveal.evaluation.report.data import page_data
from foveal.evaluation.scores import Scores


def write_report(path: Path, title: str, scores: Scores, card: Card) -> None:
    """`scores` must have their thresholds and their suspects."""
    folder = resources.files(__name__)
    page, style, script = (folder.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    text = environment.from_string(page).render(title=title, style=style, script=script, data=page_data(scores, card))
    files.write(path, text.encode(errors="replace"))
