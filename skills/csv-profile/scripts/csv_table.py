"""Finds the table in a file: its encoding, its delimiter, its header and its rows."""

import argparse
import csv
import io
import re
import statistics
import sys
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import chardet
from csv_values import MISSING, looks_like_value

SAMPLED_ROWS = 200
TOTAL = re.compile(r"(grand )?totals?|totale|totaal|sum|summe|gesamt|итого|合计|总计|合計", re.IGNORECASE)
csv.field_size_limit(2**31 - 1)


@dataclass
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_labels(self) -> bool:
        return not any(map(looks_like_value, self.filled))


@dataclass
class Table:
    columns: dict[str, dict[int, str]]
    """Each column's cells, by line."""
    rows: list[Row]
    notes: list[str]


def table_options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file", type=Path)
    parser.add_argument("--decimal", choices=["point", "comma"])
    parser.add_argument("--dates", choices=["day-first", "month-first"])
    parser.add_argument("--header-line", type=int, help="the line with the column names; 0 if there is none")
    parser.add_argument("--delimiter", help="one character, or 'tab'")
    parser.add_argument("--encoding")
    return parser


def read_table(options: argparse.Namespace) -> Table:
    notes: list[str] = []
    rows = read_rows(read_text(options.file, options.encoding, notes), options.delimiter)
    if not rows:
        sys.exit(f"{options.file.name} is empty.")
    header = choose_header(rows, options.header_line)
    data = [row for row in rows if row.line > header.line]
    if above := [row for row in rows if row.line < header.line]:
        notes.append(f"The header is on line {header.line}. Skipped the text above it, from {above[0].filled[0]!r}.")
    if not header.is_labels:
        notes.append(f"Line {header.line} is taken as the header. If it is data, pass --header-line.")
    if len(data) > 1 and is_units(data[0], data[1]):
        notes.append(f"Left out the units on line {data[0].line}: {', '.join(data.pop(0).filled)}.")
    if len(data) > 1 and TOTAL.fullmatch(data[-1].filled[0].rstrip(":")):
        notes.append(f"Left out the totals on line {data.pop().line}.")
    for row in data:
        if any(row.cells[len(header.cells) :]):
            sys.exit(
                f"Line {row.line} has {len(row.cells)} cells, and the header on line {header.line} has "
                f"{len(header.cells)}. Quote values that hold the delimiter, or pass --delimiter or --header-line."
            )
    columns = {}
    for index, label in enumerate(header.cells):
        cells = {row.line: row.cells[index] if index < len(row.cells) else "" for row in data}
        if label or any(cells.values()):
            name = label or f"column {index + 1}"
            columns[f"{name} (column {index + 1})" if name in columns else name] = cells
    return Table(columns, data, notes)


def is_units(row: Row, below: Row) -> bool:
    """Whether a row has no digit, and short labels only where the next row has values."""
    pairs = [(cell, under) for cell, under in zip(row.cells, below.cells, strict=False) if cell.lower() not in MISSING]
    is_label = re.compile(r"\D{1,12}").fullmatch
    return bool(pairs) and all(is_label(cell) and looks_like_value(under) for cell, under in pairs)


def read_text(file: Path, encoding: str | None, notes: list[str]) -> str:
    try:
        data = file.read_bytes()
        if encoding is None:
            # Left to choose among every encoding, chardet takes a short Windows file for a DOS one.
            era = chardet.EncodingEra.MODERN_WEB
            encoding = chardet.detect(data, max_bytes=len(data) or 1, encoding_era=era)["encoding"]
            if encoding and not encoding.lower().startswith(("utf", "ascii")):
                notes.append(f"The encoding seems to be {encoding}. If letters look wrong, pass --encoding.")
        if encoding is None:
            sys.exit(f"{file.name} is not text. If it is a workbook, save it as CSV. Otherwise pass --encoding.")
        return unicodedata.normalize("NFC", data.decode(encoding).removeprefix("\ufeff"))
    except OSError as error:
        sys.exit(f"Cannot read {file}: {error.strerror}.")
    except (LookupError, UnicodeError) as error:
        sys.exit(f"Cannot decode {file.name}: {error}. Pass the right --encoding.")


def read_rows(text: str, delimiter: str | None) -> list[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE)):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    if lines and lines[0].startswith("```"):
        lines = ["\n" if line.startswith("```") else line for line in lines]
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    delimiter = delimiter or max("\t;,|", key=lambda candidate: regularity(lines[:SAMPLED_ROWS], candidate))
    if len(delimiter) != 1:
        sys.exit("--delimiter takes one character, or 'tab'.")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [" ".join(cell.replace("\0", "").split()) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        sys.exit(f"The row on line {line} has a stray or unclosed quote ({error}).")
    return [row for row in rows if row.filled]


def regularity(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows split into the same number of cells, and that number. `csv.Sniffer` is misled by titles."""
    widths = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if cells)
    rows, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    return (rows, width) if rows > 1 or widths[1] < 2 else (0, 0)


def choose_header(rows: list[Row], line: int | None) -> Row:
    if line == 0:
        return Row(0, [""] * max(len(row.cells) for row in rows))
    if line is not None:
        return next((row for row in rows if row.line == line), None) or sys.exit(f"Line {line} is empty.")
    # Titles and export details are narrower than the table.
    usual = statistics.median_high(len(row.filled) for row in rows[:SAMPLED_ROWS])
    index = next(index for index, row in enumerate(rows) if len(row.filled) >= usual)
    first, before, after = rows[index], rows[max(index - 1, 0)], rows[min(index + 1, len(rows) - 1)]
    if len(before.filled) > max(usual / 2, 1) and before.is_labels and not first.is_labels:
        return before  # a header that leaves some columns unnamed
    if len(before.filled) == usual - 1 > 0 and not before.cells[0]:
        return before  # a header with an empty corner
    if len(set(first.filled)) < len(set(after.filled)) and after.is_labels and not rows[-1].is_labels:
        return after  # the first row only names groups of columns
    return first
