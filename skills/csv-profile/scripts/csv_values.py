"""Reads a column's cells as dates, numbers or text. What has two readings is named, never guessed."""

import contextlib
import math
import re
import unicodedata
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

MISSING = {"", "-", "–", "—", "n/a", "#n/a", "nan", "null"}
UNIT = re.compile(r"[$€£¥₹₩%]|^[A-Z]{3} (?=[-\d])|(?<=\d) [^\W\d]{1,3}$")
NUMBER = {
    style: re.compile(
        rf"[-+]?(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+"
        rf"|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}|(?={mark}\d))"  # Indian grouping, or no whole part
        rf"(?:{mark}\d+)?(?:[eE][-+]?\d+)?"
    )
    for style, mark, group in [("point", r"\.", ","), ("comma", ",", r"\.")]
}
DATE = re.compile(r"(\d{1,4}|[A-Za-z]{3,9})[-/. ](\d{1,2}|[A-Za-z]{3,9}),?[-/. ](\d{1,4})(?:,? (\d\d?:\d\d.*))?")
TIMES = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
SERIAL_DATES = range(20_000, 60_000)


@dataclass
class Column:
    name: str
    kind: str
    values: dict[int, Any]
    """The readable cells, by line."""
    missing: int
    unit: str = ""
    problems: list[str] = field(default_factory=list)


def parse_number(cell: str, style: str) -> float | None:
    text = UNIT.sub("", unicodedata.normalize("NFKC", cell)).strip().replace("−", "-")
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text).replace("- ", "-")
    if not NUMBER[style].fullmatch(text):
        return None
    digits = re.sub(r"[, '’]" if style == "point" else r"[. '’]", "", text).replace(",", ".")
    return number if math.isfinite(number := float(digits)) else None


@lru_cache(maxsize=100_000)
def parse_date(cell: str, style: str) -> datetime | None:
    if re.match(r"\d{4}-\d\d-\d\d", cell):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(cell).replace(tzinfo=None)
    if not (found := DATE.fullmatch(cell)):
        return None
    first, second, third, time = found.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif second.isalpha() or (style == "day-first" and first.isdigit()):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    date_format = f"{'%Y' if len(year) == 4 else '%y'} {'%b' if month.isalpha() else '%m'} %d"
    for time_format in TIMES if time else [""]:
        with contextlib.suppress(ValueError):
            return datetime.strptime(f"{year} {month[:3]} {day} {time or ''}", f"{date_format} {time_format}")
    return None


KINDS = {
    "date": (parse_date, "--dates", ("day-first", "month-first")),
    "number": (parse_number, "--decimal", ("point", "comma")),
}


def looks_like_value(cell: str) -> bool:
    return any(parse(cell, style) is not None for parse, _, styles in KINDS.values() for style in styles)


def read_columns(cells: dict[str, dict[int, str]], dates: str | None, decimal: str | None) -> list[Column]:
    present = {name: {n: c for n, c in column.items() if c.lower() not in MISSING} for name, column in cells.items()}
    found = {name: readings(column, {"date": dates, "number": decimal}) for name, column in present.items()}
    # One program saved the file, so a column with a single reading settles those with two.
    proven = {style for _, styles in found.values() if len(styles) == 1 for style in styles}
    columns = []
    for name, (kind, styles) in found.items():
        settled = {style: values for style, values in styles.items() if style in proven} or styles
        column = Column(name, kind, present[name], len(cells[name]) - len(present[name]))
        columns.append(interpret(column, list(settled.values())) if settled else check_spellings(column))
    return columns


def readings(cells: dict[int, str], chosen: dict[str, str | None]) -> tuple[str, dict[str, dict[int, Any]]]:
    """The kind that most cells have, and their values in each style that reads the most of them."""
    if any(re.fullmatch(r"0\d+|\d{16,}", cell) for cell in cells.values()):
        return "text", {}  # codes, such as postcodes and account numbers
    for kind, (parse, _, styles) in KINDS.items():
        read = {
            style: {line: value for line, cell in cells.items() if (value := parse(cell, style)) is not None}
            for style in styles
        }
        if len(set().union(*read.values())) > len(cells) / 2:
            most = max(map(len, read.values()))
            if style := chosen[kind]:
                return kind, {style: read[style]}
            return kind, {style: values for style, values in read.items() if len(values) == most}
    return "text" if cells else "empty", {}


def check_spellings(column: Column) -> Column:
    """Name a value that differs from another only in case, width or a full stop. It would split a category."""
    first: dict[str, str] = {}
    for line, cell in column.values.items():
        other = first.setdefault(unicodedata.normalize("NFKC", cell).casefold().rstrip("."), cell)
        if other != cell:
            place = f"Column {column.name!r}, line {line}"
            column.problems.append(f"{place}: {cell[:60]!r} and {other[:60]!r} are counted apart, but look alike.")
            break
    return column


def interpret(column: Column, candidates: list[dict[int, Any]]) -> Column:
    cells, values, other = column.values, candidates[0], candidates[-1]

    def report(line: int, problem: str) -> None:
        column.problems.append(f"Column {column.name!r}, line {line}: {cells[line][:60]!r} {problem}")

    if disputed := [line for line in cells if values.get(line) != other.get(line)]:
        _, option, (one, another) = KINDS[column.kind]
        report(disputed[0], f"depends on how {column.kind}s are written. Pass {option} {one} or {option} {another}.")
        column.kind = "ambiguous"
        return column
    if column.kind == "number":
        units = {unit[0].strip(): line for line in values if (unit := UNIT.search(cells[line]))}
        if len(units) > 1:
            report(max(units.values()), f"is one of several units ({', '.join(list(units)[:5])}), so this is text.")
            column.kind = "text"
            return column
        column.unit = next(iter(units), "")
        if values and "date" in column.name.lower() and all(int(v) in SERIAL_DATES for v in values.values()):
            report(min(values), "looks like a spreadsheet's serial date. Format the column as dates and save again.")
    if unread := [line for line in cells if line not in values]:
        report(unread[0], f"is not a {column.kind} like the rest. Cells left out of the figures: {len(unread)}.")
    column.values = values
    return column
