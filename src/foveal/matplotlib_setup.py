"""Importing Matplotlib so that it keeps its files in foveal's cache, and not in the home folder."""

import os
from functools import cache
from types import ModuleType
from unittest import mock

from foveal.files import cache_folder
from foveal.progress import quiet


@cache
def import_matplotlib() -> ModuleType:
    folder = os.environ.get("MPLCONFIGDIR", str(cache_folder() / "matplotlib"))
    with mock.patch.dict(os.environ, MPLCONFIGDIR=folder), quiet("matplotlib"):
        import matplotlib.figure
        import matplotlib.font_manager

    return matplotlib
