"""Reading a camera or a network stream, always at its newest frame."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Self

import cv2
import numpy as np

from foveal.arrays import ImageArray
from foveal.data import images
from foveal.data.video import Frame, frame_rate
from foveal.errors import FovealError
from foveal.progress import log_local

TIMEOUT_SECONDS = 10.0
"""For connecting, and for each frame."""
RECONNECT_SECONDS = 60.0
"""A stream that stays away for this long is given up."""
_RETRY_SECONDS = 0.5
_URL = re.compile(r"(?:rtsps?|rtmps?|https?)://", re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_secrets(url: str) -> str:
    """A URL without its user, its password and its query. Cameras also take passwords in the path."""
    scheme, _, rest = url.partition("://")
    place = rest.rpartition("@")[2].partition("?")[0].partition("#")[0]  # a password may hold any character
    if "@" in rest and "=" in rest.rpartition("@")[0]:  # the @ is within a query's value
        place = re.split("[/?]", rest.partition("=")[0])[0].rpartition("@")[2].partition(":")[0]
    return f"{scheme}://{re.sub(r'[&;]?[^/]*=.*', '', place)}"


class LiveReader:
    """A thread reads every frame as it comes, and keeps only the newest. A frame's number counts those dropped.

    A URL of a file that has an end is read whole instead. `name` is what messages call the source.
    """

    def __init__(self, source: str | int, every: int = 1) -> None:
        self._source, self._every = source, every
        self.name = str(source) if isinstance(source, int) else without_secrets(source)
        self._capture = self._connect()
        if not self._capture.isOpened():
            cure = "no such camera. Try another number"
            cure = cure if isinstance(source, int) else "cannot be opened. Check the address, the user and the password"
            raise FovealError(f"{self.name}: {cure}.")
        count = 1 if self.name.lower().endswith(images.SUFFIXES) else int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self.frame_count = count if count > 0 and self.name.lower().startswith("http") else None
        self.rate: Fraction = frame_rate(self._capture)
        self._newest: Frame | None = None
        self._changed, self._stop = threading.Condition(), threading.Event()
        self._has_ended = self._is_lost = False
        self._thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify_all()
        self._thread.join(2 * _RETRY_SECONDS)  # one that waits for the network ends by itself

    def __iter__(self) -> Iterator[Frame]:
        while True:
            with self._changed:
                while not (self._newest or self._has_ended):
                    self._changed.wait(_RETRY_SECONDS)  # without a timeout, Windows would not see Ctrl-C
                frame, self._newest = self._newest, None
                self._changed.notify_all()
            if frame is None:
                return
            yield frame

    def require_whole(self) -> None:
        if self._is_lost:
            raise FovealError(f"{self.name}: its frames have stopped. Check the camera and the connection.")

    def _connect(self) -> cv2.VideoCapture:
        if isinstance(self._source, int):
            return cv2.VideoCapture(self._source)
        timeout = round(1000 * TIMEOUT_SECONDS)
        # A decoder with more threads holds a frame back for each.
        settings = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout]
        with _silent_opencv():
            return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, [*settings, cv2.CAP_PROP_N_THREADS, 1])

    def _read(self) -> None:
        started = last_seen = time.monotonic()
        number, is_away = 0, False
        try:
            while not self._stop.is_set():
                if self._capture.grab():
                    last_seen, is_away = time.monotonic(), False
                    if number % self._every == 0 and (bgr := self._capture.retrieve()[1]) is not None:
                        position = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                        self._publish(Frame(_rgb(bgr), number, position if self.frame_count else last_seen - started))
                    number += 1
                elif self.frame_count or time.monotonic() - last_seen > RECONNECT_SECONDS:
                    self._is_lost = not self.frame_count or number < 0.9 * self.frame_count
                    return
                else:
                    if not is_away:
                        log_local(f"{self.name}: the connection is lost. Trying again.")
                    is_away = True
                    self._capture.release()
                    if not self._stop.wait(_RETRY_SECONDS):
                        self._capture = self._connect()
        finally:
            self._capture.release()
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def _publish(self, frame: Frame) -> None:
        with self._changed:
            if self.frame_count:
                self._changed.wait_for(lambda: self._newest is None or self._stop.is_set())
            self._newest = frame
            self._changed.notify_all()


def _rgb(bgr: cv2.typing.MatLike) -> ImageArray:
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr), np.uint8)


@contextmanager
def _silent_opencv() -> Iterator[None]:
    """OpenCV's warnings quote the whole URL."""
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(level)
