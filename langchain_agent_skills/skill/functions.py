"""A Python function as a skill's script or resource: its usage line, its arguments and its result."""

import asyncio
import inspect
import json
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic_core import to_jsonable_python

from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import ArgumentsError, ConfigurationError
from langchain_agent_skills.skill.results import as_output

_OPTION = re.compile(r"--?([A-Za-z_][\w-]*)(?:=(.*))?", re.DOTALL)


class SkillFunction:
    """A Python function, sync or async, that a model calls as a script or reads as a resource.

    A parameter named `runtime` is injected and never shown.

    Args:
        function: A function, a bound method or a `functools.partial`.
        name: What the model calls it. The default is the function's own name.
        description: What the model is told of it. The default is its docstring.

    Raises:
        ConfigurationError: If it has parameters that a model cannot give.
    """

    def __init__(self, function: Callable[..., Any], name: str | None = None, description: str | None = None) -> None:
        self.function = function
        self._plain = function.func if isinstance(function, partial) else function
        self.name: str = name or str(getattr(self._plain, "__name__", type(function).__name__))
        if description is None:
            description = inspect.getdoc(self._plain) or ""
        self.description = " ".join(description.split())
        # What `partial` has bound is the application's choice, and often a secret.
        fixed = function.keywords if isinstance(function, partial) else {}
        self.parameters = {n: p for n, p in inspect.signature(function).parameters.items() if n not in fixed}
        self._takes_runtime = self.parameters.pop("runtime", None) is not None
        if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in self.parameters.values()):
            raise ConfigurationError(f"{self.name} must take named parameters only: no *args, **kwargs or '/'.")
        try:
            self._model = self._make_model()
            self._schema = self._model.model_json_schema()
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0]
            fix = "Use types that JSON can spell, and bind any other value with functools.partial."
            raise ConfigurationError(f"A model cannot call {self.name}: {cause}. {fix}") from error

    def _make_model(self) -> type[BaseModel]:
        # Only the shown annotations are resolved, since `runtime`'s is often imported for type checkers alone.
        holder = type("Hints", (), {})
        holder.__annotations__ = {n: p.annotation for n, p in self.parameters.items() if p.annotation is not p.empty}
        scope = getattr(inspect.unwrap(self._plain), "__globals__", {})
        hints = typing.get_type_hints(holder, scope, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            default = ... if parameter.default is parameter.empty else parameter.default
            hint = hints.get(name, type(default) if isinstance(default, bool | int | float | str | list) else Any)
            # Fields go by alias, so that parameters may be called `json`, `copy` or `schema`.
            fields[f"field_{name}"] = (Annotated[hint, Field(alias=name)], default)
        return create_model(self.name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)

    @property
    def usage(self) -> str:
        """The call as a command line, such as `reserve --units <integer> [--dry-run <boolean, default false>]`."""
        words = [self.name]
        for name, schema in self._schema["properties"].items():
            notes = [_type_name(schema), schema.get("description")]
            if schema.get("default") is not None:
                notes.append(f"default {json.dumps(schema['default'], ensure_ascii=False)}")
            option = f"--{name.replace('_', '-')} <{', '.join(filter(None, notes))}>"
            words.append(option if self._is_required(name) else f"[{option}]")
        if "$defs" in self._schema:
            words.append(f"where {json.dumps(self._schema['$defs'], ensure_ascii=False)}")
        return " ".join(words)

    def bind(self, args: Sequence[str] | Mapping[str, Any]) -> dict[str, Any]:
        """Validate a command line, or named values, against the signature."""
        try:
            args = self._unwrapped(args)
            if isinstance(args, Mapping):
                named = {key.lstrip("-").replace("-", "_"): value for key, value in args.items()}
                named = {key: value for key, value in named.items() if value is not None or self._is_required(key)}
            else:
                named = self._name_words(args)
            values = self._model.model_validate({key: self._choice(key, value) for key, value in named.items()})
        except ValueError as error:
            raise ArgumentsError(explain(error), self.usage) from None
        return {name: getattr(values, f"field_{name}") for name in self.parameters}

    def _unwrapped(self, args: Sequence[str] | Mapping[str, Any]) -> Any:
        """The advertised type is an array, so models also send their named values as its one item."""
        if not isinstance(args, list) or len(args) != 1:
            return args
        first_key = re.match(r'\{\s*"(\w+)"\s*:', args[0])
        if first_key and first_key[1] in self.parameters:
            return json.loads(args[0])
        return args

    async def run(self, arguments: Mapping[str, Any], runtime: Any) -> str | bytes:
        """Call the function. A figure becomes a PNG, and any other result that is not text or bytes JSON."""
        result = await call_maybe_async(
            self.function, **arguments, **({"runtime": runtime} if self._takes_runtime else {})
        )
        if isinstance(result, str | bytes):
            return result
        return await asyncio.to_thread(as_output, result)

    def _is_required(self, name: str) -> bool:
        return name in self._schema.get("required", ())

    def _options(self, name: str) -> list[dict[str, Any]]:
        """The schemas that a parameter's value may fit."""
        schema = self._schema["properties"].get(name, {})
        return [self._resolved(option) for option in schema.get("anyOf", [schema])]

    def _resolved(self, schema: dict[str, Any]) -> dict[str, Any]:
        if "$ref" not in schema:
            return schema
        name = schema["$ref"].rpartition("/")[2]
        return dict(self._schema["$defs"][name])

    def _types(self, name: str) -> set[str]:
        return {option.get("type", "object") for option in self._options(name)}

    def _choice(self, name: str, value: Any) -> Any:
        """Pydantic turns "2" into an `int`, but not into one of `Literal[1, 2]`."""
        for option in self._options(name):
            for choice in option.get("enum", ()):
                if json.dumps(choice) == value:
                    return choice
        return value

    def _name_words(self, words: Sequence[str]) -> dict[str, Any]:
        given: dict[str, list[str]] = {}
        positional: list[str] = []
        current = None
        for word in words:
            option = _OPTION.fullmatch(word) or re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL)
            name = option[1].replace("-", "_") if option else ""
            awaits_value = current is not None and not given[current] and "boolean" not in self._types(current)
            if option and (word.startswith("--") or (name in self.parameters and not awaits_value)):
                if name.startswith("no_") and name not in self.parameters and "boolean" in self._types(name[3:]):
                    given[name[3:]], current = ["false"], None
                else:
                    current = name
                    given.setdefault(name, [])
                    if option[2] is not None:
                        given[name].append(option[2])
            elif current and (awaits_value or "array" in self._types(current) or _is_switch(given[current], word)):
                given[current].append(word)
            else:
                positional.append(word)
        for name in (name for name in self.parameters if name not in given and positional):
            count = len(positional) if "array" in self._types(name) and not positional[0].startswith("[") else 1
            given[name], positional = positional[:count], positional[count:]
        if positional:
            raise ValueError(f"Unexpected arguments: {' '.join(positional)}")
        return {name: self._value(name, values) for name, values in given.items()}

    def _value(self, name: str, words: list[str]) -> Any:
        types = self._types(name)
        if not words:
            if "boolean" in types or name not in self.parameters:
                return True
            raise ValueError(f"{name}: needs a value")
        if len(words) == 1 and "string" not in types and re.match(r"\[|\{|null$", words[0]):
            try:
                return TypeAdapter(Any).validate_json(words[0])
            except ValidationError as error:
                raise ValueError(f"{name}: {explain(error)}") from None
        return words if "array" in types or len(words) > 1 else words[0]


def spell_out(bound: Mapping[str, Any]) -> list[str]:
    """The values that a function will really get, in one spelling, for whoever approves the call."""
    plain = to_jsonable_python(bound, fallback=str, bytes_mode="base64")
    words = []
    for name, value in plain.items():
        words.append(f"--{name.replace('_', '-')}")
        words.append(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return words


def explain(error: ValueError) -> str:
    """Put a validation error on one line, with each field's name."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = []
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)


def _is_switch(values: list[str], word: str) -> bool:
    return not values and word.lower() in ("true", "false", "yes", "no", "on", "off", "1", "0")


def _type_name(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_type_name(option) for option in schema["anyOf"] if option.get("type") != "null")
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if schema.get("type") == "array":
        return f"JSON array of {_type_name(schema.get('items', {}))}"
    return "JSON object" if schema.get("type") == "object" else str(schema.get("format") or schema.get("type", "value"))
