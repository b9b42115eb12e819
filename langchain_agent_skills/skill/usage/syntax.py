"""Small questions about a Python script's syntax tree."""

import ast
import re
import threading
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
_KNOWN_ESCAPES = "\\'\"abfnrtvx01234567NuU"
_parsing = threading.Lock()  # Python 3.11's parser can fail when two threads use it at once


def parse(source: str) -> ast.Module | None:
    """Return the tree of `source`, or None if it is not valid Python."""

    def escaped(found: re.Match[str]) -> str:
        return found[0] if found[1] in _KNOWN_ESCAPES else "\\" + found[0]

    # An escape such as "\d" would make the parser print a warning in the application's name.
    source = re.sub(r"\\(.)", escaped, source)
    try:
        with _parsing:
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def last_name(node: ast.AST | None) -> str:
    """Return `option` for each of `option`, `click.option` and `click.option(...)`."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def literal(node: ast.AST | None, names: dict[str, Any]) -> Any:
    """Return the value of a constant, a known name or a collection of those. Anything else gives None."""
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.Name(id=name):
            return names.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [literal(item, names) for item in items]
        case ast.Dict(keys=keys):
            return [literal(key, names) for key in keys]
        case ast.Call(func=ast.Name(id="list" | "sorted" | "tuple") | ast.Attribute(attr="Choice"), args=[inner]):
            return literal(inner, names)
        case ast.Call(func=ast.Attribute(attr="keys", value=inner)):
            return literal(inner, names)
        case ast.JoinedStr(values=parts):
            return "".join(_text_of(part, names) for part in parts)
    return None


def _text_of(part: ast.expr, names: dict[str, Any]) -> str:
    value = literal(part.value if isinstance(part, ast.FormattedValue) else part, names)
    return str(value)[:1000] if isinstance(value, str | int | float) else "…"


def keywords(call: ast.Call, names: dict[str, Any]) -> dict[str, Any]:
    """Return a call's keyword arguments, with None for those that only running it would tell."""
    return {keyword.arg: literal(keyword.value, names) for keyword in call.keywords if keyword.arg}


def strings(call: ast.Call, names: dict[str, Any]) -> list[str]:
    """Return those of a call's positional arguments that are text."""
    values = [literal(argument, names) for argument in call.args]
    return [value for value in values if isinstance(value, str) and value]


def text(value: Any) -> str:
    """Return a string or a number as text, and anything else as an empty string."""
    return str(value) if type(value) in (str, int, float) else ""


def option_name(spellings: list[str]) -> str:
    """Return the first long spelling of an option, or else its first."""
    return next((spelling for spelling in spellings if spelling.startswith("--")), spellings[0])
