"""Whether a video file is as long as its container says. Frame counts cannot tell, since many are estimates."""

from pathlib import Path
from typing import IO

_MATROSKA = b"\x1a\x45\xdf\xa3"
_MAX_PARTS = 100_000


def is_cut_short(path: Path) -> bool:
    """For AVI, MP4, QuickTime, Matroska and WebM. Other files, and recordings of unstated length, count as whole."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(8)
        if start.startswith(b"RIFF"):
            next_part = _riff_chunk_length
        elif start.startswith(_MATROSKA):
            next_part = _ebml_element_length
        elif start.endswith((b"ftyp", b"moov", b"mdat", b"wide")):
            next_part = _mp4_box_length
        else:
            return False
        position = 0
        for _ in range(_MAX_PARTS):
            file.seek(position)
            if position + 16 > size or not (length := next_part(file)):
                break
            position += length
    return position > size


def _riff_chunk_length(file: IO[bytes]) -> int | None:
    kind, length = file.read(4), int.from_bytes(file.read(4), "little")
    return 8 + length if kind == b"RIFF" and length < 2**32 - 1 else None


def _mp4_box_length(file: IO[bytes]) -> int | None:
    length, kind = int.from_bytes(file.read(4)), file.read(4)
    if kind not in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"uuid", b"sidx", b"styp"):
        return None  # some phones append data of their own
    return int.from_bytes(file.read(8)) if length == 1 else length


def _ebml_element_length(file: IO[bytes]) -> int | None:
    """The length is an integer whose leading zeros give its width. All ones stand for an unknown length."""
    kind, first = file.read(4), file.read(1)
    width = 9 - first[0].bit_length()
    all_ones = 2 ** (7 * width) - 1
    length = int.from_bytes(first + file.read(width - 1)) & all_ones
    return 4 + width + length if kind in (_MATROSKA, b"\x18\x53\x80\x67") and length != all_ones else None
