"""What a skill will need, and what of that this machine lacks. It is an estimate, from reading the skill's files."""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from langchain_agent_skills import RunRequest, Skill
from langchain_agent_skills.packages import (
    PROGRAMS,
    Files,
    Needs,
    as_listed,
    for_command,
    needs_of,
    survey_skill,
    unmet_python_versions,
)
from langchain_agent_skills.sandbox import LANGUAGES, find_interpreters

LABELS = {
    "packages": "Installed when needed",
    "needs_permission": "Packages that need a grant",
    "unknown_modules": "Modules whose package must be granted",
    "variables": "Secrets that it reads",
    "hosts": "Hosts that its scripts name",
    "programs": "Programs that it starts",
    "lacking": "This machine lacks",
    "problems": "Would not start",
}
_BLOCK = re.compile(r"^ *```(bash|sh|shell|python|javascript|js) *\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_STARTED = re.compile(
    r"""(?:subprocess\.\w+\(\s*\[|shutil\.which\(|(?:spawn|execFile)(?:Sync)?\()\s*["']([\w.+-]+)["']"""
)
_SECRET = re.compile(
    r"""(?:environ(?:\.get)?[\[(]|getenv\(|process\.env[.\[]|\$\{?)["']?([A-Z][A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD))\b"""
)
_USES_NETWORK = re.compile(r"\b(requests|httpx|urlopen|aiohttp|axios|curl|wget)\b|\bfetch\(")
_HOST = re.compile(r"""["']https://((?!example\.|schemas?\.|www\.w3\.)[a-z0-9-]+(?:\.[a-z0-9-]+)+)""")
_EVERYWHERE = """
    alias break builtin case cd command continue declare done esac eval exit export fi for function getopts hash in let
    local mapfile popd pushd read readarray readonly return select set shift shopt source trap type typeset ulimit umask
    unset wait python awk basename bash cat chmod cp cut date dirname du echo false find grep head ls mkdir mv printf
    pwd rm sed sh sleep sort tail tee test touch tr true wc
""".split()  # noqa: SIM905


def needs_of_skill(skill: Skill) -> dict[str, list[str]]:
    """Return a sorted list for each of `LABELS`."""
    if skill.path is None:
        return {kind: [] for kind in LABELS}
    survey = survey_skill(skill.path, skill.nested)
    files = Files.of_skill(RunRequest(workspace=skill.path, skill_dir=skill.path))
    texts = [files.text(script) for script in survey.scripts]
    examples = list(_needs_of_examples(skill.instructions, skill.path))

    in_examples = [package for needs in examples for package in (*needs.typed, *dict(needs.imported).values())]
    by_key = {package.key: package for package in (*in_examples, *sorted(survey.undeclared), *sorted(survey.declared))}
    packages = set(by_key.values())
    free = {package for package in packages if as_listed(package)}
    if not skill.is_foreign:
        free |= {package for package in packages if package.key in {each.key for each in survey.declared}}
    names = " ".join(package.name for package in packages)
    modules = {module for needs in survey.needs for _, module in needs.unknown}

    started = {program for needs in (*survey.needs, *examples) for program in needs.programs}
    programs = {name for text in texts for name in _STARTED.findall(text)}
    programs |= _real_programs(started, "\n".join([*texts, skill.instructions]))
    programs = {name for name in programs if name not in (*PROGRAMS, "python", "python3") and not for_command(name)}
    if any(package.registry == "npm" for package in packages):
        programs.add("npm")
    lacking = {name for name in programs if not shutil.which(name)} | set(_lacking_interpreters(survey.scripts))
    for needs in survey.needs:
        lacking.update(f"Python {wanted}" for wanted in unmet_python_versions(needs).values())

    found: dict[str, Iterable[object]] = {
        "packages": (_shown(package.registry, package) for package in free),
        "needs_permission": (_shown(package.registry, package) for package in packages - free),
        # Most packages' names hold their module's.
        "unknown_modules": (module for module in modules if module.lower().replace("_", "-") not in names),
        "variables": (name for text in (*texts, skill.instructions) for name in _SECRET.findall(text)),
        "hosts": (host for text in texts if _USES_NETWORK.search(text) for host in _HOST.findall(text)),
        "programs": programs,
        "lacking": lacking,
        "problems": survey.problems,
    }
    return {kind: sorted(set(map(str, items))) for kind, items in found.items()}


def _shown(registry: str, package: object) -> str:
    return f"npm:{package}" if registry == "npm" else str(package)


def _needs_of_examples(instructions: str, folder: Path) -> Iterator[Needs]:
    """Read the code that the instructions tell a model to run."""
    installs = [("bash", code) for code in re.findall(r"`((?:uv pip|pip3?|npm) install [^`\n]+)`", instructions)]
    for language, code in [*installs, *_BLOCK.findall(instructions)][:100]:
        command = code
        if language in ("python", "javascript", "js"):
            command = f"{'python' if language == 'python' else 'node'} <<END_OF_EXAMPLE\n{code}"
        yield needs_of(RunRequest(workspace=folder, skill_dir=folder, command=command))


def _real_programs(words: set[str], code: str) -> set[str]:
    """Leave out what every machine has, and functions, variables and `case` patterns."""
    others = set(re.findall(r"function +([\w-]+)|(?<![\w-])([\w-]++)(?= *\(?\)|\|\S|[<>=+])|=\(\s*([\w-]+)", code))
    not_programs = {*_EVERYWHERE, *map("".join, others)}
    return {word for word in words if re.fullmatch(r"[a-z][a-z0-9-]+", word) and word not in not_programs}


def _lacking_interpreters(scripts: list[Path]) -> Iterator[str]:
    for language in {LANGUAGES.get(script.suffix.lower()) for script in scripts}:
        if language == "typescript" and "node" in find_interpreters():
            continue  # tsx is installed when needed
        if language and language not in find_interpreters():
            yield language
