"""Label files as text, and the numbers and names in them."""

import math
import os
import unicodedata

from foveal.errors import first_line

MEGABYTE = 2**20


class LabelError(Exception):
    """A label file cannot be read. Whoever catches this adds the file's name."""


def read_text(path: str, limit: int = 16 * MEGABYTE) -> str:
    """A file as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""
    from bs4 import UnicodeDammit

    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise LabelError(f"larger than the limit of {limit // MEGABYTE} MB. Split it into several files")
            data = file.read()
    except OSError as error:
        raise LabelError(f"cannot be read ({first_line(error)})") from error
    if data.removeprefix(b"\xef\xbb\xbf") in (b"", b"\xff\xfe", b"\xfe\xff"):  # the library logs a warning for these
        return ""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def number(text: str | None, what: str) -> float:
    """A finite number, with a decimal point or comma."""
    try:
        if math.isfinite(value := float((text or "").replace(",", "."))):
            return value
    except ValueError:
        pass
    raise LabelError(f"{what} is {(text or '')[:40]!r}, not a number. Correct it")


def tidy(name: str) -> str:
    """A name as written, but for outer spaces and for how its spaces and accents are encoded."""
    return unicodedata.normalize("NFC", name.strip().replace("\xa0", " "))
