"""How a script is called, read from its source. Nothing is ever run."""

import ast
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from langchain_agent_skills._util import LRU
from langchain_agent_skills.skill.usage.argument_parser import argparse_usage
from langchain_agent_skills.skill.usage.decorated import READERS
from langchain_agent_skills.skill.usage.lines import usage_from_lines, usage_from_mention
from langchain_agent_skills.skill.usage.model import Parameter, Usage
from langchain_agent_skills.skill.usage.syntax import Function, last_name, parse

__all__ = ["Parameter", "Script", "Usage", "read_script", "usage_from_mention", "usage_of"]

MAX_SCRIPT_BYTES = 200_000
"""How much of a script is read. Past it, only the usage lines in that much are found."""

_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts")
_EXPORTS = re.compile(r"^(?:export |module\.exports|exports\.)", re.MULTILINE)
_STARTS_ITSELF = re.compile(r"\A#!|\.argv\b|Deno\.args|require\.main|import\.meta\.main|^(?:await )?main\(", re.M)
_STARTING = ("print", "main", "run", "exit", "Fire", "app", "cli", "write", "dump", "parse_args")
_TAKES_ARGUMENTS = re.compile(
    r"argv|parse_|[cC]lick|[tT]yper|[fF]ire|docopt|\.args\b|yargs|commander|\$\{?[1-9@*#]|getopts"
)
_DECLARATIONS = (ast.Assign, ast.AnnAssign, ast.Import, ast.ImportFrom)
_SIMPLE_SUFFIXES = (".py", ".sh", ".bash", *_NODE_SUFFIXES)


@dataclass(frozen=True)
class Script:
    """What a script's source tells.

    Attributes:
        usage: Its arguments, or None if the source does not show them.
        is_library: Whether it only defines things for other scripts to import.
        size: How many bytes of it were read.
    """

    usage: Usage | None = None
    is_library: bool = False
    size: int = 0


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
    key = (script.name, hashlib.sha256(data).digest())
    return _known.get_or_make(key, lambda: replace(_read(script, data), size=len(data)))


def _read(script: Path, data: bytes) -> Script:
    source = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "replace"))
    suffix = script.suffix.lower()
    is_python = suffix == ".py" or re.match(r"#!.*\b(?:python|uv )", source[:200])
    tree = parse(source) if is_python and len(data) < MAX_SCRIPT_BYTES else None
    if tree is not None:
        with suppress(ValueError, TypeError, RecursionError):  # too long to follow, or no sense as a program
            return _read_python(tree, source, script.name)
    is_library = suffix in _NODE_SUFFIXES and bool(_EXPORTS.search(source)) and not _STARTS_ITSELF.search(source)
    usage = usage_from_lines(source, script.name)
    is_whole = len(data) < MAX_SCRIPT_BYTES
    if usage is None and is_whole and suffix in _SIMPLE_SUFFIXES and not _TAKES_ARGUMENTS.search(source):
        usage = Usage()
    return Script(usage, is_library)


def _read_python(tree: ast.Module, source: str, file_name: str) -> Script:
    defined = {node.name for node in tree.body if isinstance(node, Function | ast.ClassDef)}
    is_only_values = bool(tree.body) and all(isinstance(node, _DECLARATIONS) for node in tree.body[1:] or tree.body)
    if (defined or is_only_values) and not any(_does_work(node, defined) for node in tree.body):
        return Script(is_library=True)
    readers = [reader for name, reader in READERS.items() if re.search(rf"(?:import|from) (?:rich_)?{name}\b", source)]
    readers += [argparse_usage] if "ArgumentParser" in source else []
    usage = next(filter(None, (reader(tree) for reader in readers)), None)
    usage = usage or usage_from_lines(source, file_name)
    # A `main` that comes from another module may read arguments that this one does not show.
    if usage is None and not _TAKES_ARGUMENTS.search(source) and ("main" in defined or "main(" not in source):
        usage = Usage()
    if usage is not None:
        usage.summary = usage.summary or ast.get_docstring(tree) or ""
    return Script(usage)


def _does_work(statement: ast.stmt, defined: set[str]) -> bool:
    """Whether a statement at the top of a module starts a job, and does not just set the module up."""
    match statement:
        case ast.Expr(value=ast.Call() as call):
            return last_name(call) in _STARTING or last_name(call) in defined or "argv" in ast.dump(call)
        case ast.Assign(value=ast.Call() as call):
            return last_name(call) in _STARTING
        case ast.If(test=test, body=body) if "__main__" in ast.dump(test):
            return "RuntimeError" not in ast.dump(body[0])  # some modules refuse to be run
        case ast.If(body=body) | ast.Try(body=body) | ast.For(body=body):
            return any(_does_work(inner, defined) for inner in body)
    return isinstance(statement, ast.While | ast.With | ast.Raise)
