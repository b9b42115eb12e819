"""How a script is called, read from its source. Nothing is ever run."""

import ast
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.skill.usage.argument_parser import argparse_usage
from langchain_agent_skills.skill.usage.decorated import READERS
from langchain_agent_skills.skill.usage.lines import usage_from_lines
from langchain_agent_skills.skill.usage.model import Parameter, Usage
from langchain_agent_skills.skill.usage.syntax import last_name, parse

__all__ = ["Parameter", "Script", "Usage", "read_script", "usage_of"]

MAX_SCRIPT_BYTES = 200_000
"""How much of a script is read. Past it, only the usage lines in that much are found."""

_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts")
_EXPORTS = re.compile(r"^(?:export |module\.exports|exports\.)", re.MULTILINE)
_STARTS_ITSELF = re.compile(r"\A#!|\.argv\b|Deno\.args|require\.main|import\.meta\.main|^(?:await )?main\(", re.M)
_SETTING_UP = ("insert", "append", "filterwarnings", "simplefilter", "basicConfig", "load_dotenv", "setLevel", "use")


@dataclass(frozen=True)
class Script:
    """What a script's source tells.

    Attributes:
        usage: Its arguments, or None if the source does not show them.
        is_library: Whether it only defines things for other scripts to import.
    """

    usage: Usage | None = None
    is_library: bool = False


_known: LRU[Script] = LRU(512)


def usage_of(script: Path) -> Usage | None:
    """Return a script's arguments, or None if its source does not show them. It blocks, and never raises."""
    return read_script(script).usage


def read_script(script: Path) -> Script:
    """Return what a script's source tells. It blocks, and never raises."""
    try:
        with script.open("rb") as file:
            data = file.read(MAX_SCRIPT_BYTES)
    except (OSError, ValueError):
        return Script()
    return _known.get_or_make((script.name, hashlib.sha256(data).digest()), lambda: _read(script, data))


def _read(script: Path, data: bytes) -> Script:
    source = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "replace"))
    suffix = script.suffix.lower()
    is_python = suffix == ".py" or re.match(r"#!.*\b(?:python|uv )", source[:200])
    tree = parse(source) if is_python and len(data) < MAX_SCRIPT_BYTES else None
    if tree is not None:
        return _read_python(tree, source, script.name)
    is_library = suffix in _NODE_SUFFIXES and bool(_EXPORTS.search(source)) and not _STARTS_ITSELF.search(source)
    return Script(usage_from_lines(source, script.name), is_library)


def _read_python(tree: ast.Module, source: str, file_name: str) -> Script:
    if not any(map(_does_work, tree.body)):
        return Script(is_library=True)
    readers = [reader for name, reader in READERS.items() if re.search(rf"(?:import|from) (?:rich_)?{name}\b", source)]
    try:
        usage = next(filter(None, (reader(tree) for reader in [*readers, argparse_usage])), None)
        if usage is not None:
            _ = usage.options  # a cycle among subcommands must fail here, and not in the caller
    except (ValueError, TypeError, RecursionError):
        usage = None
    usage = usage or usage_from_lines(source, file_name)
    if usage is not None:
        usage.summary = usage.summary or ast.get_docstring(tree) or ""
    return Script(usage)


def _does_work(statement: ast.stmt) -> bool:
    """Whether a statement at the top of a module is more than a definition or an import."""
    match statement:
        case ast.Expr(value=ast.Call() as call):
            return last_name(call) not in _SETTING_UP
        case ast.If(test=test) if "__main__" in [getattr(node, "value", None) for node in ast.walk(test)]:
            return not all(
                isinstance(inner, ast.Raise) and "SystemExit" not in ast.dump(inner) for inner in statement.body
            )
        case ast.If(body=body) | ast.Try(body=body):
            return any(map(_does_work, body))
    return isinstance(statement, ast.For | ast.While | ast.With | ast.Raise)
