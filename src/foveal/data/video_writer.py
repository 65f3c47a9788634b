"""Writing an MP4 file: H.264 with the `video` extra, and otherwise MPEG-4."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from foveal.arrays import ImageArray
from foveal.card import Size
from foveal.data.images import image_size
from foveal.data.video import open_video_file
from foveal.files import StrPath

_Encode = Callable[[ImageArray, float], None]
_TICKS_PER_SECOND = 90_000
_BT601 = 6
"""FFmpeg's number for the colour matrix that OpenCV converts with. Players take untagged HD video for BT.709."""


class VideoWriter:
    """Appends frames to a file, which is complete once the block ends. Failures raise `OSError`.

    Both codecs need even sides, so an odd one gains a copy of its last row or column.
    """

    def __init__(self, path: StrPath, rate: Fraction) -> None:
        self._path, self._rate = Path(path), rate
        self._encoder = ExitStack()
        self._encode: _Encode | None = None
        self._frames_written = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._encoder.__exit__(*error)

    def write(self, pixels: ImageArray, time: float | None = None) -> None:
        """`time` is in seconds. Without it, frames follow each other at the file's rate."""
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if self._encode is None:
            encoder = _h264 if importlib.util.find_spec("av") else _mpeg4
            self._encode = self._encoder.enter_context(encoder(self._path, self._rate, image_size(pixels)))
        self._encode(pixels, float(self._frames_written / self._rate) if time is None else time)
        self._frames_written += 1


@contextmanager
def _h264(path: Path, rate: Fraction, size: Size) -> Iterator[_Encode]:
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast"}, pix_fmt="yuv420p")
        stream.cctx.width, stream.cctx.height = size
        stream.cctx.time_base = Fraction(1, _TICKS_PER_SECOND)
        stream.cctx.colorspace = _BT601
        last_tick = -1

        def encode(pixels: ImageArray, time: float) -> None:
            nonlocal last_tick
            planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8)  # far quicker than FFmpeg's
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts = last_tick = max(last_tick + 1, round(time * _TICKS_PER_SECOND))
            frame.duration, frame.colorspace = round(_TICKS_PER_SECOND / rate), _BT601
            container.mux(stream.encode(frame))

        yield encode
        container.mux(stream.encode(None))


@contextmanager
def _mpeg4(path: Path, rate: Fraction, size: Size) -> Iterator[_Encode]:
    """OpenCV writes at a constant rate, so a frame is repeated or left out to keep the times."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), float(rate), size)
    count, previous = 0, None

    def encode(pixels: ImageArray, time: float) -> None:
        nonlocal count, previous
        bgr, slot = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), round(time * rate)
        while count <= slot:
            writer.write(bgr if count == slot or previous is None else previous)
            count += 1
        previous = bgr

    try:
        yield encode
    finally:
        writer.release()
    if open_video_file(path).get(cv2.CAP_PROP_FRAME_COUNT) != count:  # OpenCV reports no failure to write
        raise OSError("the encoder failed")
