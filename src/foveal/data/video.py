"""Reading a video file, a frame at a time."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from foveal.arrays import ImageArray
from foveal.data.containers import is_cut_short
from foveal.errors import FovealError

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".3gp")


class Frame(NamedTuple):
    """A frame's upright RGB pixels, its number from 0, and its time in seconds."""

    pixels: ImageArray
    number: int
    time: float


class VideoReader:
    """Every so many frames of a file. `rate` is per second; `frame_count` is None where it is unknown."""

    def __init__(self, source: Path, every: int = 1) -> None:
        self.source, self.every = source, every
        self._capture = open_video_file(source)
        if not self._capture.isOpened():
            cure = "not a video. Copy it again" if source.exists() else "no such file. Check the path"
            raise FovealError(f"{source}: {cure}.")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.rate, count = frame_rate(self._capture), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.frame_count = int(count) if count > 0 else None
        self._frames_read, self._last_time = 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        while self._capture.grab():
            seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if self._frames_read and seconds <= self._last_time:  # the file has no usable time for this frame
                seconds = self._last_time + float(1 / self.rate)
            number, self._frames_read, self._last_time = self._frames_read, self._frames_read + 1, seconds
            if number % self.every == 0 and (bgr := self._capture.retrieve()[1]) is not None:
                yield Frame(np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr), np.uint8), number, seconds)

    def require_whole(self) -> None:
        """After the last frame: complain if the file is cut short, or if much of it could not be decoded."""
        expected = 0.9 * (self.frame_count or 0) - self.rate
        has_exact_count = self.source.suffix.lower() in (".mp4", ".m4v", ".mov", ".avi", ".3gp")
        ended_early = has_exact_count and max(self._frames_read, self._last_time * self.rate) < expected
        if ended_early or not self._frames_read or is_cut_short(self.source):
            raise FovealError(
                f"{self.source}: damaged or cut short, and only {self._frames_read} frames can be decoded. "
                "Copy it again."
            )


def frame_rate(capture: cv2.VideoCapture) -> Fraction:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return Fraction(rate if 0 < rate < 1000 else 30).limit_denominator(1001)  # a variable rate may read as 1,000


def open_video_file(path: Path) -> cv2.VideoCapture:
    return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)  # absolute, so that no name reads as a protocol
