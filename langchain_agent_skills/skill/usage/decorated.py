"""The usage of a script whose commands are functions, for click or typer."""

import ast
from collections.abc import Callable
from typing import Any

from langchain_agent_skills.skill.usage.model import MOST_LEVELS, Parameter, Usage, stand_in
from langchain_agent_skills.skill.usage.syntax import Function, keywords, last_name, literal, option_name, strings, text

_CLICK_SUFFIXES = ("-command", "-cmd", "-group", "-grp")


def click_usage(tree: ast.Module) -> Usage | None:
    """Return the usage of the script's outermost click command or group."""
    by_function: dict[str, Usage] = {}
    names: dict[str, str] = {}
    placed: set[str] = set()

    def place(function: str, group: str, name: str) -> None:
        if group in by_function and group != function and function not in placed:
            by_function[group].commands[name] = by_function[function]
            placed.add(function)

    constants = _constants(tree)
    for function in _functions(tree):
        if (decorator := _decorator(function, "command", "group")) is None:
            continue
        calls = [call for call in function.decorator_list if isinstance(call, ast.Call)]
        parameters = [_click_parameter(call, constants) for call in calls]
        by_function[function.name] = Usage(_summary(function, decorator), list(filter(None, parameters)))
        names[function.name] = _given_name(decorator) or _click_name(function.name)
        place(function.name, _receiver(decorator), names[function.name])
    for call in _calls(tree, "add_command"):
        if (added := last_name(call.args[0])) in by_function:
            place(added, _receiver(call), _given_name(call) or names[added])
    return _shallow(next((usage for name, usage in by_function.items() if name not in placed), None))


def _shallow(usage: Usage | None, levels: int = MOST_LEVELS) -> Usage | None:
    """Drop the subcommands that lie deeper than any real program's."""
    if usage is not None and levels == 0:
        usage.commands = {}
    if usage:
        for command in usage.commands.values():
            _shallow(command, levels - 1)
    return usage


def _click_name(function_name: str) -> str:
    name = function_name.lower().replace("_", "-")
    return name.rpartition("-")[0] if name.endswith(_CLICK_SUFFIXES) else name


def _click_parameter(call: ast.Call, constants: dict[str, Any]) -> Parameter | None:
    spellings, options = strings(call, constants), keywords(call, constants)
    if last_name(call) not in ("option", "argument") or not spellings or options.get("hidden"):
        return None
    name, _, opposite = option_name(spellings).partition("/")
    parameter = Parameter(name, help=text(options.get("help")), default=text(options.get("default")))
    parameter.repeats = "nargs" in options and options["nargs"] is None  # -1 is no constant to the parser
    is_needed = not (parameter.is_option or parameter.repeats or "default" in options)
    parameter.is_required = bool(options.get("required", is_needed))
    if not (opposite or options.get("is_flag") or options.get("count") or "flag_value" in options):
        parameter.values = (stand_in(name, options.get("type")),)
    return parameter


def typer_usage(tree: ast.Module) -> Usage | None:
    """Return the usage of the script's outermost typer application, or of the function that it gives `typer.run`."""
    apps: dict[str, Usage] = {}
    has_callback = False
    run = [last_name(call.args[0]) for call in _calls(tree, "run") if _receiver(call) == "typer"]
    for function in _functions(tree):
        decorator = _decorator(function, "command", "callback")
        if function.name in run:
            return Usage(ast.get_docstring(function) or "", _typer_parameters(function))
        if decorator is None:
            continue
        app = apps.setdefault(_receiver(decorator), Usage())
        if last_name(decorator) == "callback":
            app.parameters, has_callback = _typer_parameters(function), True
        else:
            name = _given_name(decorator) or function.name.lower().replace("_", "-")
            app.commands[name] = Usage(_summary(function, decorator), _typer_parameters(function))
    nested = _calls(tree, "add_typer")
    for call in nested:
        inner = apps.pop(last_name(call.args[0]), Usage())
        commands = {_given_name(call): inner} if _given_name(call) else inner.commands
        apps.setdefault(_receiver(call), Usage()).commands.update(commands)
    root = next(iter(apps.values()), None)
    if root and len(root.commands) == 1 and not has_callback and not nested:
        return next(iter(root.commands.values()))  # typer takes no name for an only command
    return _shallow(root)


def _typer_parameters(function: Function) -> list[Parameter]:
    signature = function.args
    defaults = [*[None] * (len(signature.args) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    pairs = zip([*signature.args, *signature.kwonlyargs], defaults, strict=False)
    return [_typer_parameter(argument, default) for argument, default in pairs if _is_given(argument)]


def _is_given(argument: ast.arg) -> bool:
    return last_name(argument.annotation) != "Context"


def _typer_parameter(argument: ast.arg, default: ast.expr | None) -> Parameter:
    annotation = list(ast.walk(argument.annotation)) if argument.annotation else []
    calls = [node for node in [*annotation, default] if isinstance(node, ast.Call)]
    marker = next((call for call in calls if last_name(call) in ("Option", "Argument")), None)
    if marker is not None and marker is default:
        given = [*marker.args[:1], *(keyword.value for keyword in marker.keywords if keyword.arg == "default")]
        default = given[0] if given else None
    is_required = default is None or (isinstance(default, ast.Constant) and default.value is ...)
    is_option = last_name(marker) == "Option" if marker else not is_required

    name = argument.arg
    if is_option:
        spellings = [word for word in (strings(marker, {}) if marker else []) if word.startswith("-")]
        name = option_name(spellings or ["--" + name.replace("_", "-")]).partition("/")[0]
    types = {node.id for node in annotation if isinstance(node, ast.Name)}
    is_flag = is_option and ("bool" in types or isinstance(literal(default, {}), bool))
    return Parameter(
        name,
        values=() if is_flag else (stand_in(name),),
        is_required=is_required,
        repeats=not is_option and not types.isdisjoint(("list", "List")),
        help=text(keywords(marker, {}).get("help")) if marker else "",
        default=text(literal(default, {})),
    )


def _functions(tree: ast.Module) -> list[Function]:
    functions = [node for node in ast.walk(tree) if isinstance(node, Function)]
    return sorted(functions, key=lambda function: function.lineno)


def _calls(tree: ast.Module, name: str) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and last_name(node) == name and node.args]


def _constants(tree: ast.Module) -> dict[str, Any]:
    assignments = [node for node in tree.body if isinstance(node, ast.Assign)]
    return {last_name(node.targets[0]): literal(node.value, {}) for node in assignments}


def _decorator(function: Function, *names: str) -> ast.Call | None:
    """The first decorator with one of `names`, as a call even where it was written bare."""
    for decorator in function.decorator_list:
        if last_name(decorator) in names:
            return decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    return None


def _receiver(call: ast.Call) -> str:
    return last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def _given_name(call: ast.Call) -> str:
    return next(iter(strings(call, {})), "") or text(keywords(call, {}).get("name"))


def _summary(function: Function, decorator: ast.Call) -> str:
    return text(keywords(decorator, {}).get("help")) or ast.get_docstring(function) or ""


READERS: dict[str, Callable[[ast.Module], Usage | None]] = {"typer": typer_usage, "click": click_usage}
"""The reader for each library, by the name under which it is imported."""
