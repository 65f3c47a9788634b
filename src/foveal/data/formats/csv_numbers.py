"""The numbers of a CSV file. Whether `1.200` and `1,200` are decimals or thousands is decided once for all of them."""

import math
import re
from collections.abc import Callable, Sequence

from foveal.data.text import LabelError

_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_SPACES = dict.fromkeys(map(ord, " \xa0\u202f'\u2019"))


def number_parser(cells: Sequence[str], delimiter: str) -> Callable[[str], float]:
    """A function that reads each of these cells, and gives NaN for one that is no number."""
    marked = {mark: [cell.strip() for cell in cells if mark in cell] for mark in ".,"}
    decimal = "." if not marked[","] and delimiter == "," else _decimal_mark(marked, len(cells))
    table = _SPACES | {ord("," if decimal == "." else "."): None, ord(decimal): "."}

    def parse(cell: str) -> float:
        whole, _, fraction = cell.strip().partition(decimal)
        for mark in {".", ","} - {decimal} if marked[","] else ():
            if mark in cell and not _GROUPED[mark].fullmatch(whole):  # the odd cell that was typed the other way
                return _float(cell.replace(",", ".")) if not fraction else math.nan
        return _float(cell.translate(table))

    def parse_plain(cell: str) -> float:
        try:
            return float(cell)
        except ValueError:
            return parse(cell)

    return parse_plain if decimal == "." else parse


def _decimal_mark(marked: dict[str, list[str]], count: int) -> str:
    """The mark that stands somewhere as no thousands separator can."""
    proofs = {
        mark: sum(not _GROUPED[mark].fullmatch(cell) and cell.rfind(mark) > cell.rfind(other) for cell in marked[mark])
        for mark, other in (".,", ",.")
    }
    if any(proofs.values()) or not any(marked.values()):
        return max(proofs, key=proofs.__getitem__)
    for mark, cells in marked.items():
        if len(cells) == count or any(len(cell.partition(mark)[0]) > 2 for cell in cells):  # three decimals each
            return mark
    example = (marked["."] or marked[","])[0]
    raise LabelError(f"{example} may be a decimal or thousands. Save numbers without thousands separators")


def _float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan
