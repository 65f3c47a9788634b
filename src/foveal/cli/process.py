"""Settings for the whole process. Only the command makes them: a program that imports foveal keeps its own."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    """Set the process up, run the command, and end the process with its status."""
    status = 1

    def exit_at_once() -> None:
        """Taking PyTorch's millions of objects apart would take most of a second."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)

    atexit.register(exit_at_once)  # it runs last, after the libraries' own handlers
    gc.set_threshold(100_000)  # imports and tracing make lasting objects, and searching them for cycles costs seconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed, as after Ctrl-C
    # foveal's one-line errors name the file. These libraries' messages would only repeat them without it.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow warns at half of the size that it refuses
    try:
        status = command()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
        raise
    sys.exit(status)
