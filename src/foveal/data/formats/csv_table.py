"""A CSV file as spreadsheets and scripts save it: its delimiter, its header if it has one, and its rows."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from foveal.data import images
from foveal.data.pairing import ImageIndex
from foveal.data.text import MEGABYTE, LabelError, read_text

LIMIT = 1024 * MEGABYTE
SUFFIXES = (".csv", ".tsv")
FILE_NAMES = (
    "filename filepath filepaths imagepath imagename imagefile imagefilename imgname imgpath fname file image img "
    "path photo picture imageid frame id"
)
CLASS_NAMES = "class classname label labelname labels category categoryname name type target classid categoryid"
SPLIT_NAMES = "split set subset dataset"
"""Column names are listed with spaces between, the likeliest first."""
_HEADER_WORDS = frozenset(f"{FILE_NAMES} {CLASS_NAMES} xmin ymin x1 y1 x y bbox".split())
_DELIMITERS = ";\t|,"
"""The comma comes last, since it may be a decimal mark."""
_TOP_LINES = 50


class Row(NamedTuple):
    """A row's line number and cells. One that is not `is_whole` has a stray quote or delimiter."""

    line: int
    cells: list[str]
    is_whole: bool


@dataclass
class CsvTable:
    """Where a file's rows start, and what its columns are called.

    Attributes:
        header: As written. It is empty if the file has none.
        names: The header in lower case, without units, spaces or punctuation.
        top_rows: The first few rows, which show what unnamed columns hold.
    """

    file: str
    delimiter: str
    first_line: int
    header: list[str]
    names: list[str]
    file_column: int
    top_rows: list[list[str]]

    def column(self, names: str) -> int | None:
        """The column with the earliest of these names, other than the images' own."""
        columns = (self.names.index(name) for name in names.split() if name in self.names)
        return next((column for column in columns if column != self.file_column), None)

    def spare_columns(self, known_names: str) -> list[int]:
        """The named columns that mean nothing known. pandas saves its index without a name."""
        known = {"", *f"{known_names} {FILE_NAMES} {SPLIT_NAMES} index unnamed0".split()}
        return [column for column, name in enumerate(self.names) if name not in known and column != self.file_column]

    def top_cells(self, columns: Sequence[int]) -> list[str]:
        return [row[column] for row in self.top_rows for column in columns if column < len(row) and row[column]]

    def rows(self) -> Iterator[Row]:
        """The rows that hold anything, padded to the table's width."""
        lines = io.StringIO(read_text(self.file, LIMIT), newline="").readlines()
        width, start = max(map(len, [self.header] if self.header else self.top_rows)), self.first_line
        while start < len(lines):
            offset, rest = start, map(lines.__getitem__, range(start, len(lines)))
            reader = csv.reader(rest, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    if "".join(cells).strip() and not cells[0].startswith("# ") and cells != self.header:
                        yield Row(start + 1, cells + [""] * (width - len(cells)), not any(cells[width:]))
                    start = offset + reader.line_num
            except csv.Error:
                cells = lines[start].replace('"', "").strip().split(self.delimiter)
                start += 1
                yield Row(start, cells + [""] * width, is_whole=False)


def open_table(file: str, index: ImageIndex) -> CsvTable:
    if (table := find_table(file, read_text(file, only_start=True), index)) is None:
        raise LabelError("has no column that names the images. Call it `filename`")
    return table


def find_table(file: str, start: str, index: ImageIndex) -> CsvTable | None:
    """The table in a file that begins with `start`, if it has a column of images. Titles may stand above it."""
    lines = list(islice(io.StringIO(start, newline=""), 2 * _TOP_LINES))
    for delimiter in _DELIMITERS:
        rows = [_split(line, delimiter) for line in lines]
        is_data = (len(row) > 1 and _score_as_header(row) < 2 and any(_is_image(c, index) for c in row) for row in rows)
        first = next((line for line, found in enumerate(is_data) if found), None)
        titles = [line for line, row in enumerate(rows[:first][:_TOP_LINES]) if sum(map(bool, row)) > 1]
        header_line = max(reversed(titles), key=lambda line: _score_as_header(rows[line]), default=None)
        if header_line is not None and not _score_as_header(rows[header_line]):
            is_header = first is not None and not any(map(is_number, rows[header_line]))
            header_line = header_line if is_header and len(rows[header_line]) >= len(rows[first or 0]) else None
        if first is None and (header_line is None or _score_as_header(rows[header_line]) < 2):
            continue
        header, first = ([], first or 0) if header_line is None else (rows[header_line], header_line + 1)
        names, top_rows = list(map(_normalise, header)), [row for row in rows[first:] if any(row)]
        if (file_column := _file_column(names, top_rows, index)) is not None:
            return CsvTable(file, delimiter, first, header, names, file_column, top_rows)
    return None


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?", cell[:40]))


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _normalise(cell: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell[:100].lower())


def _score_as_header(row: Sequence[str]) -> int:
    return len(set(map(_normalise, row)) & _HEADER_WORDS)


def _is_image(cell: str, index: ImageIndex) -> bool:
    return bool(cell) and (cell.lower().endswith(images.SUFFIXES) or index.has_name(cell))


def _file_column(names: Sequence[str], rows: Sequence[list[str]], index: ImageIndex) -> int | None:
    """The column that holds image names. Of several, one with a suffix, and then one that is named so."""
    ranks = {name: rank for rank, name in enumerate(reversed(FILE_NAMES.split()), 1)}

    def evidence(column: int) -> tuple[bool, bool, int, int]:
        cells = [row[column] for row in rows if column < len(row)]
        hits = sum(_is_image(cell, index) for cell in cells)
        name = names[column] if names else ""
        rank = ranks.get(name, 0)
        return any(cell.lower().endswith(images.SUFFIXES) for cell in cells), hits > 0, rank, hits

    columns = [column for column, name in enumerate(names) if name] or range(max(map(len, rows), default=0))
    best = max(columns, key=evidence, default=None)
    return best if best is not None and (any(evidence(best)[:2]) or evidence(best)[2] > 1) else None
