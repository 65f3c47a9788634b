"""Finding damage inside a JPEG file. Decoders show garbage for it, and at most print a warning without a file name."""

import io
import re
import struct

import numpy as np
from PIL import Image

ZERO_RUN = bytes(512)
"""A disk's sector. Lost sectors and unfinished downloads read as zeros."""
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_HUFFMAN_TABLES, _START_OF_SCAN, _END_OF_IMAGE = 0xC4, 0xDA, 0xD9
_AFTER_A_SCAN = {_HUFFMAN_TABLES, _START_OF_SCAN, _END_OF_IMAGE, 0xCC, 0xDB, 0xDC, 0xDD, 0xFE, *range(0xE0, 0xF0)}
_FRAME_HEADERS, _METADATA = (0xC0, 0xC1, 0xC2), 0xE1
_AC = 0x10
_BLOCK_ROWS = 18
MAX_MISSING_SHARE = 0.03
"""Of the rows of a file that is cut short. The last row of blocks, with what it bleeds into, may always be missing."""


def find_damage(content: bytes) -> str | None:
    """What is wrong with the compressed pixels, if it shows without decoding them."""
    first_symbols: dict[int, int] = {}
    marker = _MARKER.search(content, 2)
    while marker and (kind := marker[0][1]) != _END_OF_IMAGE:
        start = marker.end() + 2
        end = marker.end() + int.from_bytes(content[marker.end() : start])
        marker = _MARKER.search(content, max(start, end))
        if kind == _HUFFMAN_TABLES:
            first_symbols |= _first_symbols(content[start:end])
        elif kind == _START_OF_SCAN:
            if marker and marker[0][1] not in _AFTER_A_SCAN:
                return "a part of it is garbled"
            scan = content[end : marker.start()].rstrip(b"\0") if marker else content[end:]  # some cameras pad
            if ZERO_RUN in scan and not _zeros_mean_blank(content[start:end], first_symbols):
                return "a part of it is zeroed"
    return None


def plain_size(start: bytes) -> tuple[int, int] | None:
    """The width and height of a JPEG file that begins so, if it has no metadata that could turn it."""
    position = 2 if start.startswith(b"\xff\xd8") else len(start)
    while position + 9 <= len(start) and start[position] == 0xFF and start[position + 1] != _METADATA:
        if start[position + 1] in _FRAME_HEADERS:
            height, width = struct.unpack_from(">HH", start, position + 5)
            return (width, height) if width and height else None
        position += 2 + int.from_bytes(start[position + 2 : position + 4])
    return None


def has_end(content: bytes) -> bool:
    """Whether the last scan is followed by the end marker. Cameras append previews and other data after that."""
    return content.endswith(b"\xff\xd9") or content.find(b"\xff\xd9", _first_scan(content)) >= 0


def decode_cut_short(content: bytes) -> Image.Image:
    """A file that lacks only its last rows, which come out grey as viewers show them. Otherwise a `ValueError`."""
    image = Image.open(io.BytesIO(content + b"\xff\xd9"), formats=["JPEG"])
    # The rows that are missing are those that depend on what follows the cut.
    other = Image.open(io.BytesIO(content + bytes(range(1, 255)) * 4 + b"\xff\xd9"), formats=["JPEG"])
    differs = (np.asarray(image) != np.asarray(other)).reshape(image.height, -1).any(1)
    missing = image.height - int(differs.argmax()) if differs.any() else 0
    if image.info.get("progressive") or missing > max(_BLOCK_ROWS, MAX_MISSING_SHARE * image.height):
        raise ValueError("it is cut short")
    return image


def _first_scan(content: bytes) -> int:
    """Where the compressed pixels start. Thumbnails with their own end markers lie before that."""
    marker = _MARKER.search(content, 2)
    while marker and marker[0][1] != _START_OF_SCAN:
        marker = _MARKER.search(content, marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2]))
    return marker.start() if marker else len(content)


def _first_symbols(segment: bytes) -> dict[int, int]:
    """For each Huffman table in a segment, the symbol whose code is all zeros."""
    symbols = {}
    while len(segment) > 17:
        symbols[segment[0]] = segment[17]
        segment = segment[17 + sum(segment[1:17]) :]
    return symbols


def _zeros_mean_blank(header: bytes, first_symbols: dict[int, int]) -> bool:
    """Whether zeros encode an even area in this scan, as they can with tables optimised for a mostly blank image."""
    *components, first_coefficient, last_coefficient, refinement = header[1:].rjust(3, b"\0")
    selectors = components[1::2]
    dc_tables = [selector >> 4 for selector in selectors] if first_coefficient == refinement >> 4 == 0 else []
    ac_tables = [_AC | selector & 15 for selector in selectors] if last_coefficient else []
    return all(first_symbols.get(table) == 0 for table in dc_tables + ac_tables)
