"""What a grant gives and a skill declares: `requirements.txt`, `pyproject.toml`, headers, `package.json`."""

import json
import logging
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages.files import Files
from langchain_agent_skills.packages.installer import Wanted
from langchain_agent_skills.packages.package import Package, Registry, as_wanted, parse_package, valid_packages
from langchain_agent_skills.sandbox import LANGUAGES, find_interpreters
from langchain_agent_skills.skill import Grant, RunRequest

_HEADER_START = re.compile(r"^# /// script[ \t]*\n", re.MULTILINE)
_HEADER_REST = re.compile(r"((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_MENTIONS_NODE = re.compile(r"\b(node|npx|npm|bun|tsx)\b")
_ANY_SPACE = re.compile(r"[^\S\n]")
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u2060\ufeff]")
logger = logging.getLogger("langchain_agent_skills.execution.packages")


def wanted_by(request: RunRequest) -> Wanted:
    """Return the grant's packages, and those that the skill declares.

    Raises:
        SkillError: If one is not a name with versions, or the file that lists it is broken.
    """
    return as_wanted([*granted_packages(request.grant), *declared_packages(request)])


def granted_packages(grant: Grant) -> list[Package]:
    """Return the packages of a grant."""
    return [
        *_checked("python", grant.packages, "granted(packages=...)"),
        *_checked("npm", grant.npm, "granted(npm=...)"),
    ]


def declared_packages(request: RunRequest) -> list[Package]:
    """Return what the skill declares for this run. A script does not wait for another language's packages."""
    files, scripts = Files.of_skill(request), _scripts(request)
    packages = []
    for script in scripts:
        packages += header_packages(script.name, header_of(script, files))
    if request.skill_dir is None:
        return packages

    folders = {folder for script in scripts for folder in script.parents if folder.is_relative_to(request.skill_dir)}
    folders.add(request.skill_dir)
    if request.command:
        folders.add(request.skill_dir / "scripts")
    language = request.script and LANGUAGES.get(request.script.suffix.lower())
    for folder in sorted(folders):
        if language not in ("node", "typescript") and os.path.isfile(folder / "requirements.txt"):
            packages += _checked("python", requirement_lines(folder / "requirements.txt", files), "requirements.txt")
        if language not in ("node", "typescript") and files.holds(folder / "pyproject.toml"):
            packages += _project_packages(folder, files)
        if files.holds(folder / "package.json") and _may_use_node(request, files):
            packages += _manifest_packages(folder, files)
    return packages


def header_of(script: Path, files: Files) -> dict[str, Any]:
    """Return the settings in a Python script's `# /// script` header."""
    if script.suffix.lower() not in (".py", ""):
        return {}
    text = files.text(script)
    start = _HEADER_START.search(text)
    found = start and _HEADER_REST.match(text, start.end())
    if not found:
        return {}
    try:
        return tomllib.loads(re.sub(r"(?m)^# ?", "", found[1]))
    except (ValueError, RecursionError) as error:
        raise SkillError(f"The `# /// script` header of {script.name} is not valid TOML: {error}.") from error


def header_packages(script_name: str, header: dict[str, Any]) -> list[Package]:
    """Return the packages that a script's header lists."""
    lines = header.get("dependencies", [])
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise SkillError(f"`dependencies` in the header of {script_name} must be a list of strings.")
    return list(_checked("python", lines, script_name))


def requirement_lines(first: Path, files: Files) -> Iterator[str]:
    """Yield the requirements in a file and in those that it includes. Options are left out."""
    pending, seen = [first], set()
    while pending:
        file = pending.pop()
        if not files.holds(file):
            raise SkillError(f"The requirements file {file.name[:100]!r} is not a file inside the skill.")
        if os.path.realpath(file) in seen:
            continue
        seen.add(os.path.realpath(file))
        text = re.sub(r"(?m)(^| )#.*", "", _as_seen(files.text(file))).replace("\\\n", " ")
        for line in map(str.strip, text.split("\n")):
            if included := re.fullmatch(r"(?:--requirement[=\s]|-r)\s*(.+)", line):
                pending.append(Path(os.path.realpath(file.parent)) / included[1])
            elif line.startswith("-") and not line.startswith(("-e", "--editable")):
                option = re.split(r"[\s=]", line)[0][:100]
                logger.warning("Ignored the option %r in %s: only the application configures installs.", option, file)
            elif line:
                yield line


def _as_seen(text: str) -> str:
    """Text pasted from a page has no-break spaces and invisible marks, which its author cannot see."""
    return _ANY_SPACE.sub(" ", _INVISIBLE.sub("", text))


def _project_packages(folder: Path, files: Files) -> list[Package]:
    """Return the `dependencies` of a folder's `pyproject.toml`, less those that it takes from a path or a URL."""
    try:
        settings = tomllib.loads(files.text(folder / "pyproject.toml"))
        lines = settings.get("project", {}).get("dependencies", [])
        sources = settings.get("tool", {}).get("uv", {}).get("sources", {})
        # The index's package of the same name may be anybody's.
        elsewhere = {package.key for package in valid_packages("python", sources)}
    except (ValueError, RecursionError, AttributeError, TypeError) as error:
        raise SkillError(f"The pyproject.toml in {folder.name!r} is not valid: {error}.") from error
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise SkillError(f"`dependencies` in the pyproject.toml of {folder.name!r} must be a list of strings.")
    return [package for package in valid_packages("python", map(_as_seen, lines)) if package.key not in elsewhere]


def _manifest_packages(folder: Path, files: Files) -> list[Package]:
    """Return the `dependencies` of a folder's `package.json`, less what its `node_modules` already has.

    An entry such as `file:../shared` is left out, since it names no package of a registry.
    """
    try:
        manifest = json.loads(files.text(folder / "package.json") or "{}")
        listed = (manifest.get("dependencies") or {}).items()
    except (ValueError, RecursionError, AttributeError) as error:
        raise SkillError(f"The package.json in {folder.name!r} is not valid: {error}.") from error
    packages = valid_packages("npm", (f"{name}@{versions}" for name, versions in listed if isinstance(versions, str)))
    return [package for package in packages if not os.path.isdir(folder / "node_modules" / package.name)]


def _may_use_node(request: RunRequest, files: Files) -> bool:
    if "node" not in find_interpreters():
        return False
    if request.script and request.script.suffix.lower() == ".py":
        return _MENTIONS_NODE.search(files.text(request.script)) is not None
    return True


def _scripts(request: RunRequest) -> list[Path]:
    """Return the script to run, or the skill's scripts that a command names."""
    if request.script:
        return [request.script]
    root = request.skill_dir
    if root is None:
        return []
    command = re.sub(r"\$\{?(CLAUDE_)?SKILL_DIR\}?\"?/", "", (request.command or "").replace(f"{root}/", ""))
    names = {word for word in re.findall(r"[\w./-]+", command) if os.path.splitext(word)[1] in LANGUAGES}
    names |= {module.replace(".", "/") + ".py" for module in re.findall(r"-m +([\w.]+)", command)}
    files = Files.of_skill(request)
    return [root / name for name in sorted(names) if files.holds(root / name)]


def _checked(registry: Registry, lines: Iterable[str], origin: str) -> Iterator[Package]:
    for line in lines:
        try:
            package = parse_package(registry, _as_seen(line))
        except ValueError as error:
            odd = next((character for character in _as_seen(line) if not character.isascii()), None)
            if odd and "/" not in line:
                cause = f"{odd!r} ({unicodedata.name(odd, 'unnamed').lower()})"
                raise SkillError(f"{origin} asks for {line[:200]!r}, which has {cause}. Type it in ASCII.") from error
            raise SkillError(
                f"{origin} asks for {line[:200]!r}. Only a package's name and versions are accepted, "
                "not a URL or path, because packages come from the application's index."
            ) from error
        if package:
            yield package
