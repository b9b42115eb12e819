"""The usage of a script that builds an `argparse` parser."""

import ast
from dataclasses import dataclass
from typing import Any

from langchain_agent_skills.skill.usage.model import MOST_LEVELS, Parameter, Usage, stand_in
from langchain_agent_skills.skill.usage.syntax import keywords, last_name, literal, option_name, strings, text

_FLAGS = ("store_true", "store_false", "store_const", "append_const", "count", "BooleanOptionalAction")
_MOST_READINGS = 10
"""How many times over a script may be read, in all, through its loops and helpers."""


@dataclass
class _Parser:
    """What a variable holds when it is a parser, a group of its arguments or its set of subcommands."""

    usage: Usage
    level: int = 0
    needs_one: bool = False
    """Whether it is a required group of alternatives that has no member yet."""


def argparse_usage(tree: ast.Module) -> Usage | None:
    """Return the usage of the script's main parser, or None if it builds none."""
    reader = _Reader(tree)
    reader.read(tree)
    parsers = [usage for usage in reader.parsers if not any(usage is parent for parent in reader.parents)]
    return max(parsers, key=lambda usage: (len(usage.commands), len(usage.parameters)), default=None)


class _Reader:
    """Follows assignments, loops over constants and helper functions, in the order of the source. It runs nothing."""

    def __init__(self, tree: ast.Module) -> None:
        self.parsers: list[Usage] = []
        self.parents: list[Usage] = []
        self._names: dict[str, Any] = {}
        nodes = list(ast.walk(tree))
        self._steps_left = 2_000 + _MOST_READINGS * len(nodes)
        functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
        self._helpers = {function.name: function for function in functions if _adds_to_its_argument(function)}

    def read(self, node: ast.AST) -> Any:
        """Take in what `node` adds to any parser, and return its value if that is known."""
        is_read_whole = isinstance(node, ast.For | ast.expr)
        self._steps_left -= len(list(ast.walk(node))) if is_read_whole else 1
        if self._steps_left < 0:
            raise ValueError("The script takes too long to read.")
        match node:
            case ast.FunctionDef(name=name) if self._helpers.get(name) is node:
                return None  # read where it is called
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self.read(value))
                return None
            case ast.For():
                self._loop(node)
                return None
            case ast.Attribute(attr=name):
                return self._names.get(name)
            case ast.Call():
                return self._call(node)
            case ast.expr():
                return literal(node, self._names)
        for child in ast.iter_child_nodes(node):
            self.read(child)
        return None

    def _assign(self, target: ast.expr, value: Any) -> None:
        if not isinstance(target, ast.Tuple):
            self._names[last_name(target)] = value
            return
        values = value if isinstance(value, list) else []
        for position, inner in enumerate(target.elts):
            self._assign(inner, values[position] if position < len(values) else None)

    def _loop(self, loop: ast.For) -> None:
        items = literal(loop.iter, self._names)
        builds_parser = any(_is_building(node) or last_name(node) in self._helpers for node in ast.walk(loop))
        if not builds_parser:
            return
        for item in items if isinstance(items, list) else [None]:
            self.read(loop.target)  # only to count it
            self._assign(loop.target, item)
            for statement in loop.body:
                self.read(statement)

    def _call(self, call: ast.Call) -> Any:
        name = last_name(call)
        if name in self._helpers:
            return self._call_helper(self._helpers[name], call)
        if name.endswith("ArgumentParser"):
            self.parsers.append(self._new_usage(call))
            return _Parser(self.parsers[-1])
        receiver = self.read(call.func.value) if isinstance(call.func, ast.Attribute) else None
        if not isinstance(receiver, _Parser):
            return literal(call, self._names)
        names = strings(call, self._names)
        if name == "add_argument" and names:
            _add_argument(receiver, names, call, keywords(call, self._names))
        elif name == "add_parser":
            command = self._new_usage(call)
            if names and receiver.level < MOST_LEVELS:
                receiver.usage.commands[names[0]] = command
            return _Parser(command, receiver.level + 1)
        elif name == "add_mutually_exclusive_group":
            return _Parser(receiver.usage, receiver.level, keywords(call, self._names).get("required") is True)
        return receiver

    def _call_helper(self, helper: ast.FunctionDef, call: ast.Call) -> Any:
        parameters = [parameter.arg for parameter in helper.args.args if parameter.arg != "self"]
        given = dict(zip(parameters, map(self.read, call.args), strict=False)) | keywords(call, self._names)
        outer = self._names
        self._steps_left -= len(outer) // 10
        self._names = outer | dict.fromkeys(parameters) | given
        result = None
        for statement in helper.body:
            result = self.read(statement.value or statement if isinstance(statement, ast.Return) else statement)
        self._names = outer
        return result

    def _new_usage(self, call: ast.Call) -> Usage:
        options = keywords(call, self._names)
        usage = Usage(text(options.get("help") or options.get("description")))
        for parent in options.get("parents") or ():
            if isinstance(parent, _Parser):
                self.parents.append(parent.usage)
                usage.parameters += parent.usage.parameters[:100]
        return usage


def _is_building(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node) in ("add_argument", "add_parser", "add_subparsers")


def _adds_to_its_argument(function: ast.FunctionDef) -> bool:
    """Whether the function is handed a parser, or the name of a subcommand to add to one."""
    parameters = {parameter.arg for parameter in function.args.args} - {"self"}
    if not parameters:
        return False
    for node in ast.walk(function):
        match node:
            case ast.Call(func=ast.Attribute(attr="add_parser"), args=[ast.Name(id=name), *_]) if name in parameters:
                return True
            case ast.Call(func=ast.Attribute(attr=method, value=ast.Name(id=name))) if name in parameters:
                if method.startswith(("add_argument", "add_parser", "add_subparsers", "add_mutually")):
                    return True
    return False


def _add_argument(parser: _Parser, spellings: list[str], call: ast.Call, options: dict[str, Any]) -> None:
    named = {keyword.arg: last_name(keyword.value) for keyword in call.keywords}
    action = options.get("action") or named.get("action")
    if action in ("help", "version") or named.get("help") == "SUPPRESS":
        return
    name, count = option_name(spellings), options.get("nargs") or named.get("nargs")
    default = text(options.get("default"))
    parameter = Parameter(name, help=text(options.get("help")).replace("%(default)s", default), default=default)
    parameter.repeats = count in ("+", "*", "REMAINDER")
    if parameter.is_option:
        parameter.is_required = options.get("required") is True
    else:
        parameter.is_required = count not in ("?", "*", "REMAINDER")
    if parser.needs_one:
        parameter.is_required, parser.needs_one = True, False
    if action not in _FLAGS:
        labels = options.get("metavar") or name
        if not isinstance(labels, list):
            labels = [labels] * (min(count, 10) if isinstance(count, int) else 1)
        parameter.values = tuple(stand_in(text(label), options.get("choices")) for label in labels)
    parser.usage.parameters.append(parameter)
