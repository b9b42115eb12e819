# /// script
# requires-python = ">=3.11"
# dependencies = ["chardet>=7.8"]
# ///
"""Print a CSV file's row count, and each column's type and figures, as JSON."""

import json
import math
import statistics
import sys
from collections import Counter

from csv_table import read_table, table_options
from csv_values import Column, read_columns


def describe(column: Column) -> dict[str, object]:
    values = list(column.values.values())
    facts: dict[str, object] = {"name": column.name, "type": column.kind, "missing": column.missing}
    if column.unit:
        facts["unit"] = column.unit
    if not values:
        return facts
    if column.kind == "number":
        figures = {"min": min, "median": statistics.median, "mean": statistics.fmean, "max": max, "sum": math.fsum}
        return facts | {name: float(f"{figure(values):.15g}") for name, figure in figures.items()}
    if column.kind == "date":
        first, last = (str(end(values)).removesuffix(" 00:00:00") for end in (min, max))
        return facts | {"first": first, "last": last}
    counts = Counter(values)
    return facts | {"distinct": len(counts), "commonest": {text[:80]: count for text, count in counts.most_common(5)}}


def main() -> None:
    options = table_options(__doc__).parse_args()
    table = read_table(options)
    columns = read_columns(table.columns, options.dates, options.decimal)
    profile = {
        "rows": len(table.rows),
        "duplicate_rows": len(table.rows) - len({tuple(row.cells) for row in table.rows}),
        "problems": [problem for column in columns for problem in column.problems],
        "notes": table.notes,
        "columns": [describe(column) for column in columns],
    }
    sys.stdout.reconfigure(encoding="utf-8")
    print(json.dumps(profile, ensure_ascii=False))


if __name__ == "__main__":
    main()
