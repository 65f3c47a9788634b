"""CSV files that give each image's class: in one column, or as a 1 in that class's own."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from foveal.data.formats.csv_table import CLASS_NAMES, SPLIT_NAMES, CsvTable, Row, open_table
from foveal.data.label_table import Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.split_names import split_named
from foveal.data.text import LabelError, refusing, tidy

_GEOMETRY = re.compile(r"^(?:roi|box)?[xy](?:\d|min|max|cent\w+)?$|box|point|polygon|coord|mask|pixels|region|rle")
_BINARY = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


def recognises(csv: CsvTable) -> bool:
    """A table with coordinates that cannot be read as boxes is no table of classes either."""
    columns = _class_columns(csv)
    has_lists = any(cell.startswith(("[", "{")) for cell in csv.top_cells(columns))
    is_one_hot = len(columns) > 1
    return bool(columns) and not has_lists and (is_one_hot or not any(map(_GEOMETRY.search, csv.names)))


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("CSV of classes", "classify")
    entries = {}
    for file in files:
        with refusing(file):
            entries[file] = _read_file(open_table(file, listing.index), listing, table)
    splits = {file: listing.split_of(file) for file in files}
    for file in table.choose_files({file: {entry.file for entry in entries[file]} for file in files}, splits):
        table.entries += entries[file]
    return table


def _read_file(csv: CsvTable, listing: Listing, table: LabelTable) -> list[Entry]:
    file, columns, rows = csv.file, _class_columns(csv), list(csv.rows())
    if len(columns) == 1:
        name = f"`{csv.header[columns[0]]}`" if csv.header else columns[0] + 1
        table.decisions.append(f"{os.path.basename(file)}: column {name} gives each image's class.")
    paths = listing.index.pair_names(filter(None, dict.fromkeys(row.cells[csv.file_column] for row in rows)), file)
    paired, split_column, file_split = table.keep_paired(paths, file), csv.column(SPLIT_NAMES), listing.split_of(file)
    classes: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
    for row in rows:
        if path := paired.get(row.cells[csv.file_column]):
            split = (split_column is not None and split_named(row.cells[split_column])) or file_split
            classes[path, split].update(_classes(row, columns, csv.header) if row.is_whole else [])

    names = set[str]().union(*classes.values())
    if len(classes) >= 20 and 2 * len(names) > len(classes) and csv.column(CLASS_NAMES) is None:
        raise LabelError("most of its rows have a value of their own, so those are no classes. Add a column `class`")
    if 2 * sum(len(own) > 1 for own in classes.values()) > len(classes):
        raise LabelError("gives most images several classes, and foveal learns one for each. Choose one")
    entries = []
    for (path, split), own in classes.items():
        if len(own) == 1:
            entries.append(Entry(path, file, split, class_name=own.pop()))
        else:
            table.skip(file, f"{os.path.basename(path)} has {len(own)} classes. Give it one, in a well-formed row")
    return entries


def _classes(row: Row, columns: Sequence[int], header: Sequence[str]) -> list[str]:
    if len(columns) > 1:
        return [tidy(header[column]) for column in columns if _BINARY.get(row.cells[column].strip().lower())]
    name = re.sub(r"^(\d+)\.0$", r"\1", tidy(row.cells[columns[0]]))  # pandas writes 3.0 beside a missing value
    name = re.sub(r"^'(?=[-+=@])", "", name)  # which keeps a spreadsheet from reading it as a formula
    return [name] if name else []


def _class_columns(csv: CsvTable) -> list[int]:
    """The class's column, or a column for each class."""
    if not csv.header:
        filled = [column for column in range(max(map(len, csv.top_rows))) if csv.top_cells([column])]
        return [column for column in filled if column != csv.file_column] if len(filled) == 2 else []
    if (named := csv.column(CLASS_NAMES)) is not None:
        return [named]
    spare = csv.spare_columns("width height")
    return spare if len(spare) == 1 or all(cell.lower() in _BINARY for cell in csv.top_cells(spare)) else []
