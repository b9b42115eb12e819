"""What a run's output says is missing. A script can print anything, so this is only ever a request."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field

from langchain_agent_skills.packages import known
from langchain_agent_skills.packages.imports import npm_name
from langchain_agent_skills.packages.package import Package, Registry, valid_packages
from langchain_agent_skills.packages.stand_in import MISSING
from langchain_agent_skills.skill import RunResult

_PYTHON = re.compile(r"(?:No module named|[Mm]issing optional dependency|`Import) ['\"]?(\w[\w.]{0,200})")
_NODE = re.compile(r"Cannot find (?:module|package) ['\"]([^'\"\s]{1,200})['\"]")
_PROGRAM = re.compile(
    r"(?:^|: )([\w.+-]{1,60}): (?:command )?not found$|\bspawn(?:Sync)? ([\w.+-]{1,60}) ENOENT"
    r"|_execute_child\n(?:.*\n){1,2}FileNotFoundError: .*: '([\w.+-]{1,60})'$|env: .([\w.+-]{1,60}).: No such file",
    re.MULTILINE,
)
_SAYS_ABSENT = re.compile(r"not installed|not found|is required|missing", re.IGNORECASE)
_ADVICE = re.compile(r"\b(pip3?|npm) install ((?:[\w@./\[\],=<>'\"-]+ ?){1,20})")


@dataclass
class Missing:
    """What a run lacked."""

    typed: list[Package] = field(default_factory=list)
    """What it tried to install."""
    has_other_source: bool = False
    """Whether it tried to install from a URL or a path."""
    known: list[Package] = field(default_factory=list)
    """The well-known packages for what it could not import or start."""
    modules: list[tuple[Registry, str]] = field(default_factory=list)
    """The modules that no well-known package provides."""
    advised: list[Package] = field(default_factory=list)
    """The packages, not well known, that its error message says to install."""
    programs: list[str] = field(default_factory=list)


def ending_of(result: RunResult) -> str:
    """Return the end of a run's output, where the cause of a failure is."""
    return result.stdout[-2000:] + "\n" + result.stderr[-4000:]


def missing_in(result: RunResult) -> Missing:
    """Read a run's output. Only a failed install counts if the run succeeded."""
    missing = Missing()
    for line in re.findall(rf"{MISSING} (.*)", f"{result.stdout}\n{result.stderr}")[:20]:
        with suppress(ValueError, RecursionError, TypeError, AttributeError):
            _add_typed(missing, json.loads(line))
    if result.exit_code in (0, None):
        return missing

    text = ending_of(result)
    for module in _PYTHON.findall(text):
        if module.partition(".")[0] not in sys.stdlib_module_names:
            _add_module(missing, "python", module.rstrip("."))
    for name in filter(None, map(npm_name, _NODE.findall(text))):
        _add_module(missing, "npm", name)
    for program in map("".join, _PROGRAM.findall(text)):
        if package := known.for_command(program):
            missing.known.append(package)
        else:
            missing.programs.append(program)
    for program, words in _ADVICE.findall(text):  # as in "pypdf is needed. Run: pip install pypdf"
        registry: Registry = "npm" if program == "npm" else "python"
        advised = valid_packages(registry, (word.strip("'\".,") for word in words.split()))
        missing.known += filter(None, map(known.as_listed, advised))
        if advised and not known.as_listed(advised[0]) and _SAYS_ABSENT.search(text):
            missing.advised.append(advised[0])  # the words after the first may be prose
    return missing


def _add_typed(missing: Missing, listed: dict[str, list[str]]) -> None:
    for registry in known.REGISTRIES:
        if registry in listed:
            texts = [str(text) for text in listed[registry][:200]]
            packages = valid_packages(registry, texts)
            missing.typed += packages
            missing.has_other_source |= not texts or len(packages) < len(texts)


def _add_module(missing: Missing, registry: Registry, module: str) -> None:
    if package := known.for_module(registry, module):
        missing.known.append(package)
    else:
        missing.modules.append((registry, module))
