"""The packages that a run declares. Only names, versions and hashes survive, so a skill cannot choose the source."""

import codecs
import logging
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.interpreters import LANGUAGES
from langchain_agent_skills.execution.request import RunRequest

_HEADER = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_HASH = re.compile(r"\s--hash[=\s]\s*(\w+:[0-9a-fA-F]+)")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|gz|bz2|xz|zst)$", re.IGNORECASE)
logger = logging.getLogger(__name__)


def declared_packages(request: RunRequest) -> list[str]:
    """Return the run's requirement lines, sorted: from grants, PEP 723 headers and `requirements.txt`."""
    declared = [(line, "granted(packages=...)") for line in request.grant.packages]
    scripts, root = _scripts(request), request.skill_dir
    if request.script and LANGUAGES.get(request.script.suffix.lower()) in ("node", "typescript"):
        root = None  # such a script does not wait for the skill's Python packages
    for script in scripts:
        declared += [(line, script.name) for line in _header(script)]
    if root:
        folders = {root, *(script.parent for script in scripts), *([root / "scripts"] if request.command else [])}
        for file in filter(Path.is_file, (folder / "requirements.txt" for folder in sorted(folders))):
            declared += _requirements_file(file, root, set())
    return sorted({checked for line, origin in declared if (checked := _checked(line, origin))})


def _scripts(request: RunRequest) -> list[Path]:
    """Return the script to run, or the skill's Python files that a command names."""
    if request.script or not (root := request.skill_dir):
        return [request.script] if request.script else []
    command = re.sub(r"\$\{?(CLAUDE_)?SKILL_DIR\}?\"?/", "", (request.command or "").replace(f"{root}/", ""))
    names = [word for word in re.findall(r"[\w./-]+", command) if word.endswith(".py")]
    names += [module.replace(".", "/") + ".py" for module in re.findall(r"-m +([\w.]+)", command)]
    paths = {root / name for name in names if len(name) < 255}
    return [path for path in paths if path.is_file() and path.resolve().is_relative_to(root.resolve())]


def _header(script: Path) -> list[str]:
    found = _HEADER.search(_text(script)) if script.suffix.lower() in (".py", "") else None
    try:
        lines = tomllib.loads(re.sub(r"(?m)^# ?", "", found[1])).get("dependencies", []) if found else []
    except tomllib.TOMLDecodeError as error:
        raise SkillError(f"The `# /// script` header of {script.name} is not valid TOML: {error}.") from error
    if not isinstance(lines, list):
        raise SkillError(f"`dependencies` in the header of {script.name} must be a list.")
    return [str(line) for line in lines]


def _requirements_file(file: Path, root: Path, seen: set[Path]) -> Iterator[tuple[str, str]]:
    real = file.resolve()
    if not real.is_relative_to(root.resolve()) or not real.is_file():
        raise SkillError(f"The requirements file {file.name} is not a file inside the skill.")
    if real in seen:
        return
    seen.add(real)
    for line in re.sub(r"(?m)(^|[ \t])#.*", "", _text(real)).replace("\\\n", " ").split("\n"):
        line = line.strip()
        if included := re.fullmatch(r"(?:--requirement[=\s]|-r)\s*(.+)", line):
            yield from _requirements_file(file.parent / included[1], root, seen)
        elif line.startswith("-") and not line.startswith(("-e", "--editable")):
            logger.warning(
                "Ignored the option %s in %s: only the application configures installs.", line.split()[0], file
            )
        elif line:
            yield line, file.name


def _text(file: Path) -> str:
    with file.open("rb") as stream:
        data = stream.read(2_000_000)
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))


def _checked(line: str, origin: str) -> str | None:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    refusal = SkillError(
        f"{origin} asks for {line!r}. Only a package's name and versions are accepted, not a URL or path, "
        "because packages come from the application's index."
    )
    try:
        wanted = Requirement(_HASH.sub("", line).strip())
        applies = wanted.marker is None or wanted.marker.evaluate()
    except (ValueError, KeyError) as error:
        raise refusal from error
    if not applies or wanted.name in sys.stdlib_module_names:  # people list `json` and `pathlib`
        return None
    if wanted.url or _ARCHIVE.search(wanted.name) or not re.fullmatch(r"[\w.,*+!<>=~-]*", str(wanted.specifier)):
        raise refusal
    wanted.name, wanted.marker = canonicalize_name(wanted.name), None
    return " --hash=".join([str(wanted), *_HASH.findall(line)])
