"""The well-known packages, which `python.txt` and `npm.txt` list. No other name is ever guessed."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from langchain_agent_skills.packages.package import Package, Registry

REGISTRIES: tuple[Registry, ...] = ("python", "npm")


@dataclass(frozen=True)
class _Lists:
    by_key: dict[str, Package]
    by_module: dict[str, list[Package]]
    by_command: dict[str, Package]


def as_listed(package: Package) -> Package | None:
    """Return the well-known package of the same name, whatever the version, or None if there is none."""
    return _lists().by_key.get(package.key)


def for_module(registry: Registry, module: str) -> Package | None:
    """Return the well-known package that provides a module, such as `yaml`, `google.genai.types` or `docx`."""
    if registry == "npm":
        return _lists().by_key.get(f"npm:{module}")
    parts = module.split(".", 4)
    for length in range(len(parts), 0, -1):
        if providers := _lists().by_module.get(".".join(parts[:length])):
            return providers[0]
    return None


def python_modules() -> dict[str, str]:
    """Return the requirement for each well-known Python module."""
    return {module: providers[0].requirement for module, providers in _lists().by_module.items()}


def for_command(program: str) -> Package | None:
    """Return the well-known package that provides a command."""
    return _lists().by_command.get(program)


def keys_like(package: Package) -> set[str]:
    """Return the keys of `package` and of those that provide the same modules, which must not be installed together."""
    rivals = (providers for providers in _lists().by_module.values() if len(providers) > 1 and package in providers)
    return {package.key, *(rival.key for providers in rivals for rival in providers)}


@cache
def _lists() -> _Lists:
    lists = _Lists({}, defaultdict(list), {})
    for registry in REGISTRIES:
        for line in Path(__file__).with_name(f"{registry}.txt").read_text("utf-8").splitlines():
            if not line or line.startswith("#"):
                continue
            requirement, *provided = line.split()
            package = Package(registry, requirement.partition("[")[0], requirement)
            lists.by_key[package.key] = package
            for name in provided:
                if name.startswith("$"):
                    lists.by_command[name[1:]] = package
                else:
                    lists.by_module[name].append(package)
    return lists
