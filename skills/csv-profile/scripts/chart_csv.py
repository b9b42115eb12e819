# /// script
# requires-python = ">=3.11"
# dependencies = ["chardet>=7.8", "matplotlib>=3.9"]
# ///
"""Draw a bar, line or histogram chart from a CSV file, and print the figures drawn as JSON."""

import argparse
import json
import math
import statistics
import sys
import warnings
from collections import defaultdict
from datetime import datetime
from typing import Any

from csv_table import read_table, table_options
from csv_values import Column, read_columns
from matplotlib import dates, font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MAX_BARS = 20
MAX_PRINTED = 60
CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")
PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}


def pick(columns: list[Column], name: str) -> Column:
    named = {column.name.casefold(): column for column in columns} | {column.name: column for column in columns}
    column = named.get(name) or named.get(name.strip().casefold())
    if column is None:
        sys.exit(f"There is no column {name!r}. The columns are: {', '.join(column.name for column in columns)}.")
    if column.kind == "ambiguous":
        sys.exit(column.problems[0])
    return column


def aggregate(x: Column, y: Column | None, options: argparse.Namespace, notes: list[str]) -> dict[Any, float]:
    amounts = y.values if y else dict.fromkeys(x.values, 1)
    groups = defaultdict(list)
    for line, key in x.values.items():
        if line in amounts:
            groups[key.strftime(PERIODS[options.per]) if x.kind == "date" else key].append(amounts[line])
    if partial := len(x.values.keys() ^ amounts.keys()):
        notes.append(f"Rows left out for lacking one of the two values: {partial}.")
    combine = statistics.fmean if options.mean else math.fsum
    return {key: float(f"{combine(groups[key]):.15g}") for key in sorted(groups)}


def draw_bars(axes: Axes, totals: dict[Any, float], notes: list[str]) -> dict[Any, float]:
    shown = dict(sorted(totals.items(), key=lambda item: -item[1])[:MAX_BARS])
    if len(totals) > MAX_BARS:
        notes.append(f"Drew the {MAX_BARS} largest of {len(totals)} categories.")
    bars = axes.barh(range(len(shown)), list(shown.values()), tick_label=[name[:40] for name in shown])
    largest, is_whole = max(map(abs, shown.values())), all(value.is_integer() for value in shown.values())
    axes.bar_label(bars, fmt="{:,.0f}" if is_whole else "{:,.2f}" if largest >= 1 else "{:.3g}", padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    return shown


def draw_line(axes: Axes, totals: dict[Any, float], period: str | None) -> dict[Any, float]:
    positions = [datetime.strptime(key, PERIODS[period]) if period else key for key in totals]
    axes.plot(positions, list(totals.values()), marker="o" if len(totals) <= MAX_PRINTED else "")
    if period and len(totals) <= 12:
        axes.set_xticks(positions, list(totals), rotation=30, ha="right")
    elif period:
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.grid(axis="y", alpha=0.3)
    return totals


def draw_histogram(axes: Axes, values: list[float]) -> dict[Any, float]:
    counts, edges, _ = axes.hist(values, bins="sturges", edgecolor="white")
    return {f"{edges[index]:.8g} to {edges[index + 1]:.8g}": int(count) for index, count in enumerate(counts)}


def parse_options() -> argparse.Namespace:
    parser = table_options(__doc__)
    parser.add_argument("--x", required=True, help="the column to group by")
    parser.add_argument("--y", help="the column of numbers; without it, rows are counted")
    parser.add_argument("--per", choices=PERIODS, default="day", help="the period that dates are grouped by")
    parser.add_argument("--mean", action="store_true", help="average instead of summing")
    parser.add_argument("--title")
    parser.add_argument("--output", default="chart.png")
    options = parser.parse_args()
    if options.mean and not options.y:
        parser.error("--mean needs --y")
    return options


def main() -> None:
    options = parse_options()
    table = read_table(options)
    columns = read_columns(table.columns, options.dates, options.decimal)
    x, y = pick(columns, options.x), pick(columns, options.y) if options.y else None
    if y and y.kind != "number":
        sys.exit(" ".join([f"--y needs numbers, and {y.name!r} is {y.kind}.", *y.problems]))
    notes = table.notes + x.problems + (y.problems if y else [])
    if not (totals := aggregate(x, y, options, notes)):
        sys.exit("No row has the values to draw.")

    fonts = ["DejaVu Sans", *(name for name in CJK_FONTS if name in font_manager.get_font_names())]
    rcParams.update({"font.family": fonts, "text.parse_math": False, "svg.fonttype": "none"})
    rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    figure = Figure(figsize=(7, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    measure = f"{'Mean' if options.mean else 'Total'} {y.name}{f' ({y.unit})' if y.unit else ''}" if y else "Rows"
    axes.set_title(options.title or f"{measure} by {options.per if x.kind == 'date' else x.name}", loc="left")
    if x.kind == "text":
        drawn = draw_bars(axes, totals, notes)
    elif x.kind == "number" and not y:
        drawn = draw_histogram(axes, list(x.values.values()))
    else:
        drawn = draw_line(axes, totals, options.per if x.kind == "date" else None)
    with warnings.catch_warnings(record=True) as caught:
        try:
            figure.savefig(options.output)
        except (OSError, ValueError) as error:
            sys.exit(f"Cannot save {options.output}: {error}")
    if any("Glyph" in str(warning.message) for warning in caught):
        notes.append("The font lacks some of the labels' characters. Save as .svg, which uses the viewer's fonts.")
    if len(drawn) > MAX_PRINTED:
        notes.append(f"Drew {len(drawn)} points. Only the first {MAX_PRINTED} are printed.")
    report = {"chart": options.output, "values": dict(list(drawn.items())[:MAX_PRINTED]), "notes": notes}
    sys.stdout.reconfigure(encoding="utf-8")
    print(json.dumps(report, ensure_ascii=False))


if __name__ == "__main__":
    main()
