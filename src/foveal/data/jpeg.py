"""Finding damage inside a JPEG file. Decoders show garbage for it, and at most print a warning without a file name."""

import re

ZERO_RUN = bytes(512)
"""A disk's sector. Lost sectors and unfinished downloads read as zeros."""
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_HUFFMAN_TABLES, _START_OF_SCAN, _END_OF_IMAGE = 0xC4, 0xDA, 0xD9
_AFTER_A_SCAN = {_HUFFMAN_TABLES, _START_OF_SCAN, _END_OF_IMAGE, 0xCC, 0xDB, 0xDC, 0xDD, 0xFE, *range(0xE0, 0xF0)}
_AC = 0x10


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
