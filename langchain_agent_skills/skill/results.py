"""What a code script returned, as the text or the bytes that a run reports.

Data libraries print only the ends of a large value, so their values are taken apart and never printed. None of
those libraries is imported: a value of theirs is known by its methods.
"""

import io
import sys
from typing import Any

from pydantic_core import to_json

_FIGURE_INSIDE = "<a figure, which is shown only when a script returns it by itself>"
_MAY_BE_SHORTENED = " <this is the value's printed form, which may leave data out>"
# Of polars' frames, Arrow's tables, polars' series, and the arrays and numbers of NumPy and its like.
_TO_PLAIN_VALUES = ("to_dicts", "to_pylist", "to_list", "tolist")


def as_output(result: Any) -> str | bytes:
    """Return text and bytes as they are, a figure or an image as a PNG, and anything else as JSON. It blocks."""
    if isinstance(result, str | bytes):
        return result
    if result is None:
        return ""
    if figure := _figure_of(result):
        picture = io.BytesIO()
        figure.savefig(picture, format="png", bbox_inches="tight")
        return picture.getvalue()
    if _has(result, "_repr_png_") and isinstance(png := result._repr_png_(), bytes):
        return png
    return to_json(result, fallback=_plain, bytes_mode="base64").decode()


def _plain(value: Any) -> Any:
    """Return something nearer to JSON. What is inside it comes here in its turn."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        return _labelled(value)
    if pandas and value is pandas.NA:
        return None
    if _figure_of(value):
        return _FIGURE_INSIDE
    if _has(value, "astype") and getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        value = value.astype(str)  # NumPy would give a time as a bare count of nanoseconds
    for method in _TO_PLAIN_VALUES:
        if _has(value, method):
            plain = getattr(value, method)()
            return str(value) if type(plain) is type(value) else plain  # Python has no `longdouble`
    if _has(value, "__array__"):
        return value.__array__()
    text = str(value)
    return text + _MAY_BE_SHORTENED if "..." in text or "…" in text else text


def _labelled(table: Any) -> dict[str, Any]:
    """Return a pandas frame or series in the form that keeps its index, and labels that occur twice."""
    data = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    labels = {"columns": _labels(table.columns)} if table.ndim == 2 else {"name": table.name}
    return {**labels, "index": _labels(table.index), "data": data}


def _labels(index: Any) -> list[Any]:
    missing = sys.modules["pandas"].NaT  # it claims to be a `datetime`, but has no date
    return [None if label is missing else label for label in index]


def _figure_of(value: Any) -> Any:
    """Return what can be saved as a picture: a matplotlib figure, or that of the axes which `frame.plot()` gives."""
    if _has(value, "savefig"):
        return value
    figure = value.get_figure() if _has(value, "get_figure") else None
    return figure if _has(figure, "savefig") else None


def _has(value: Any, method: str) -> bool:
    return callable(getattr(type(value), method, None))  # a frame takes any other name for that of a column
