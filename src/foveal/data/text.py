"""Label files as text, JSON and XML, and the numbers and names in them."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

import msgspec

from foveal.errors import FovealError, first_line

MEGABYTE = 2**20
START_BYTES = 2**16
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')


class LabelError(Exception):
    """A label cannot be read. Whoever catches this adds the file's name."""


@contextmanager
def refusing(file: str) -> Iterator[None]:
    """Within this block, a `LabelError` refuses the whole data set."""
    try:
        yield
    except LabelError as error:
        raise FovealError(f"{file}: {error}.") from error


def read_text(path: str, limit: int = 16 * MEGABYTE, *, only_start: bool = False) -> str:
    """A file as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""
    from bs4 import UnicodeDammit

    try:
        with open(path, "rb", buffering=0) as file:
            if not only_start and os.fstat(file.fileno()).st_size > limit:
                raise LabelError(f"larger than the limit of {limit // MEGABYTE} MB. Split it into several files")
            data = file.read(START_BYTES if only_start else -1)
    except OSError as error:
        raise LabelError(f"cannot be read ({first_line(error)})") from error
    if data in (b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"):  # the library logs a warning for these
        return ""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def parse_json[Parsed](text: str | msgspec.Raw, kind: type[Parsed], what: str) -> Parsed:
    """JSON as this type. Python writes `NaN` where JavaScript writes `null`, and both read as None."""
    try:
        try:
            return msgspec.json.decode(text, type=kind, strict=False)
        except msgspec.DecodeError as error:
            if isinstance(error, msgspec.ValidationError) or not isinstance(text, str):
                raise
            return msgspec.json.decode(_STRING_OR_NAN.sub(lambda m: m[1] or "null", text), type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise LabelError(f"not {what} ({first_line(error)}). Correct it") from error


def parse_xml(text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise LabelError("declares XML entities, which can exhaust memory. Remove its DOCTYPE")
    try:
        return ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, UnicodeError) as error:
        raise LabelError(f"not valid XML ({error}). Correct it") from error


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
    return unicodedata.normalize("NFC", name.replace("\xa0", " ").replace("\0", "").strip())
