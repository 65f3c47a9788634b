"""The public names: their signatures, their docstrings, and the examples in those."""

import doctest
import inspect
import re
import shutil
import typing
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from support import PHOTO

import foveal
from foveal.cli.verbs import app

PUBLIC = {name: getattr(foveal, name) for name in foveal.__all__ if name != "nn"}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
PUBLIC |= {name: getattr(foveal.nn, name) for name in foveal.nn.__all__ if name != "DESIGNS"}


def types_in(hint):
    return {hint} if isinstance(hint, type) else {each for part in typing.get_args(hint) for each in types_in(part)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_typed_and_documented(name):
    function = FUNCTIONS[name]
    hints, text = typing.get_type_hints(function), function.__doc__
    assert typing.Any not in hints.values()
    arguments = text.partition("Args:")[2].partition("\n\n")[0]
    assert all(re.search(rf"\b{parameter}[,:]", arguments) for parameter in inspect.signature(function).parameters)
    assert "Returns:" in text or "Yields:" in text


@pytest.mark.parametrize("name", [*FUNCTIONS, "Prediction", "CheckReport", "Dataset", "Scores", "ExportResult", "Card"])
def test_every_returned_type_is_exported(name):
    hints = typing.get_type_hints(PUBLIC[name])
    returned = [hints["return"]] if name in FUNCTIONS else hints.values()
    ours = {each for hint in returned for each in types_in(hint) if each.__module__.startswith("foveal")}
    assert ours <= set(PUBLIC.values())


@pytest.mark.parametrize("verb", ["predict", "train", "eval", "check", "label", "import", "export", "inspect", "bench"])
def test_the_command_and_python_share_options_and_defaults(verb):
    function = FUNCTIONS[{"eval": "evaluate", "import": "import_checkpoint"}.get(verb, verb)]
    in_python, in_command = (
        {name: parameter.default for name, parameter in inspect.signature(each).parameters.items()}
        for each in (function, app[verb].default_command)
    )
    for name in ("json", "no_pretrained", "pretrained", "options", *["classes"] * (verb == "export")):
        in_python.pop(name, None)
        in_command.pop(name, None)
    assert in_python == in_command


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_has_an_example_that_holds(name, boxes_data, detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my-photos").symlink_to(boxes_data)
    shutil.copytree(detector.parent, "run")
    Image.open(PHOTO).convert("RGB").save("photo.jpg")
    names = {"foveal": foveal, "np": np, "timm": timm, "torch": torch, "torchvision": torchvision}
    names |= {"Image": Image, "Path": Path, name: PUBLIC[name]}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    report = []
    assert example.examples and not doctest.DocTestRunner().run(example, out=report.append).failed, "".join(report)
