"""What a run needs, found before it starts by reading its code and every local file that the code leads to."""

import os
import platform
import re
import shutil
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import declared, known
from langchain_agent_skills.packages.files import Files
from langchain_agent_skills.packages.imports import python_imports, script_imports
from langchain_agent_skills.packages.package import Package, Registry
from langchain_agent_skills.packages.shell import Step, steps_of
from langchain_agent_skills.sandbox import LANGUAGES, find_interpreters, language_of
from langchain_agent_skills.skill import RunRequest, bundled_files

SYSTEM_PATH = os.pathsep.join(["/usr/local/bin", "/usr/bin", "/bin", "/opt/homebrew/bin"])
_MOST_PIECES = 500  # of code, for one run. What lies beyond shows at run time.
_SCRIPT_ENDINGS = ("", ".js", ".mjs", ".cjs", ".ts", "/index.js", "/index.ts")
_WRAPPED = re.compile(r"\b(?:python3?|node|bash) (\S{1,300}\.(?:py|[cm]?js|sh))\b")
_INTERPRETERS = {
    **dict.fromkeys(("python", "pytest"), "python"),
    **dict.fromkeys(("node", "tsx", "bun", "deno"), "node"),
    **dict.fromkeys(("bash", "sh", "source", "."), "bash"),
}


@dataclass
class Needs:
    """What was found. The lists may hold repeats."""

    in_headers: list[Package] = field(default_factory=list)
    """What the `# /// script` headers list in scripts that are not the skill's."""
    imported: list[tuple[str, Package]] = field(default_factory=list)
    """Modules and commands, each with the well-known package that provides it."""
    unknown: list[tuple[Registry, str]] = field(default_factory=list)
    """Modules that are neither local nor well known."""
    programs: list[str] = field(default_factory=list)
    """What shell code starts by name."""
    python_versions: dict[str, str] = field(default_factory=dict)
    """The `requires-python` of each script that has one."""


def needs_of(request: RunRequest) -> Needs:
    """Read the script or command of `request`. This blocks, and no file makes it raise."""
    reader = _Reader(request)
    if request.script:
        reader.add_file(request.script)
        if not request.grant.is_privileged:
            reader.add_wrapped(request.args, reader.cwd)
    else:
        reader.add_code("bash", request.command or "", reader.cwd)
    return reader.read_all()


def unmet_python_versions(needs: Needs) -> dict[str, str]:
    """Return the `requires-python` of each script that asks for another Python than this one."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    unmet = {}
    for script, wanted in needs.python_versions.items():
        with suppress(InvalidSpecifier):
            if not SpecifierSet(wanted).contains(platform.python_version(), prereleases=True):
                unmet[script] = wanted
    return unmet


class _Reader:
    """Follows code from file to file, breadth first, and collects `needs`."""

    def __init__(self, request: RunRequest) -> None:
        self.request, self.needs = request, Needs()
        self.cwd = request.cwd or request.workspace
        # What a model wrote has no say in the packages of a run that has more rights than its commands.
        self.files = Files.of_skill(request) if request.grant.is_privileged else Files.of_run(request)
        self._pending: deque[tuple[str, str, Path]] = deque()
        self._seen: set[str] = set()
        self._changes_its_path = False
        self._import_roots = [request.skill_dir] if request.skill_dir else []

    def read_all(self) -> Needs:
        readers = {"python": self._python, "node": self._node, "typescript": self._node, "bash": self._shell}
        for _ in range(_MOST_PIECES):
            if not self._pending:
                break
            language, code, folder = self._pending.popleft()
            if language in readers:
                readers[language](code, folder)
        return self.needs

    def add_code(self, language: str, code: str, folder: Path) -> None:
        self._pending.append((language, code, folder))

    def add_file(self, file: Path, language: str | None = None) -> bool:
        """Read `file` later. Return whether it is one that the run has."""
        if not self.files.holds(file):
            return False
        real = os.path.realpath(file)
        if real in self._seen or len(self._seen) > _MOST_PIECES:
            return True
        self._seen.add(real)
        code = self.files.text(file)
        first_line = re.match(r"#!(?:\S*env +(?:-S +)?)?(.*)", code)
        language = language_of(file, first_line[1].split() if first_line else []) or language or ""
        self.add_code(language, code, Path(real).parent)
        if language == "typescript" and "typescript" not in find_interpreters():
            self._add_program("tsx")
        if language == "python" and "# /// script" in code:
            self._add_header(file)
        return True

    def add_wrapped(self, args: Sequence[str], folder: Path) -> None:
        """Read what a program is told to start, as in `with_server.py --server "node app.js" -- python test.py`."""
        for name in _WRAPPED.findall(" ".join(args))[:20]:
            self._add_named(name, folder)

    def _add_header(self, script: Path) -> None:
        with suppress(SkillError):  # a skill's own header is checked with what it declares
            header = declared.header_of(script, self.files)
            if isinstance(header.get("requires-python"), str):
                self.needs.python_versions[script.name] = header["requires-python"][:100]
            if not Files.of_skill(self.request).holds(script):
                self.needs.in_headers += declared.header_packages(script.name, header)

    def _python(self, code: str, folder: Path) -> None:
        if folder not in self._import_roots and not os.path.exists(folder / "__init__.py"):
            self._import_roots.insert(0, folder)
        if self.request.script and self.request.script.parent not in self._import_roots:
            self._import_roots.insert(0, self.request.script.parent)
        self._changes_its_path |= "sys.path" in code
        for module in _python_imports(code):
            name = module.lstrip(".")
            if name != module:
                self._add_module(name, folder.joinpath(*[".."] * (len(module) - len(name) - 1)))
            elif name.partition(".")[0] not in sys.stdlib_module_names:
                self._add_import(name)

    def _add_import(self, module: str) -> None:
        if any(self._add_module(module, root) for root in self._import_roots):
            return
        top = module.partition(".")[0]
        package = known.for_module("python", module)
        if package is None or self._changes_its_path:
            roots = [root for root in self._folders_with.get(top, ()) if not os.path.exists(root / "__init__.py")]
            if any(self._add_module(module, root) for root in roots):
                return
        if package:
            self.needs.imported.append((module, package))
        elif top.isidentifier() and top != "pip" and top not in self._folders_with:
            self.needs.unknown.append(("python", top))

    def _add_module(self, module: str, root: Path) -> bool:
        """Read a module and the packages above it. Return whether any of them is below `root`."""
        is_there = False
        for part in module.split(".")[:20]:
            is_there |= self.add_file(root / f"{part}.py") | self.add_file(root / part / "__init__.py")
            root /= part
        return is_there

    @cached_property
    def _folders_with(self) -> dict[str, set[Path]]:
        """For each module or package anywhere in the skill, the folders that hold it."""
        folders: dict[str, set[Path]] = {}
        root = self.request.skill_dir
        if root is None:
            return folders
        for name in bundled_files(root):
            if name.endswith(".py"):
                for path in (Path(name), *Path(name).parents[:-1]):
                    folders.setdefault(path.stem, set()).add(root / path.parent)
        return folders

    def _node(self, code: str, folder: Path) -> None:
        for name in dict.fromkeys(script_imports(code)):
            if name.startswith("."):
                spellings = [name + ending for ending in _SCRIPT_ENDINGS] + [name.removesuffix(".js") + ".ts"]
                any(self.add_file(folder / spelling) for spelling in spellings)
            elif self._is_in_node_modules(name, folder):
                continue
            elif package := known.for_module("npm", name):
                self.needs.imported.append((name, package))
            else:
                self.needs.unknown.append(("npm", name))

    def _is_in_node_modules(self, name: str, folder: Path) -> bool:
        return any(self.files.holds(up / "node_modules" / name / "package.json") for up in (folder, *folder.parents))

    def _shell(self, code: str, folder: Path) -> None:
        for step in steps_of(code)[: 4 * _MOST_PIECES]:
            self._step(step, folder)

    def _step(self, step: Step, folder: Path) -> None:
        first, *args = step.words
        program = re.sub(r"(?i)^(python)[\d.]*$|^\$\{?(python)\w*\}?$", "python", first.rpartition("/")[2])
        if program == "cd" and args and len(self.cwd.parts) < 50:
            self.cwd = next(filter(os.path.isdir, self._places(args[0], folder)), self._places(args[0], folder)[0])
        elif program in ("uv", "npx"):  # they start a script that is named among their arguments
            any(self._add_named(word, folder) for word in args if os.path.splitext(word)[1] in LANGUAGES)
        elif program in _INTERPRETERS:
            self._add_interpreted(_INTERPRETERS[program], args, step, folder)
        elif "/" in first:
            self._add_named(first, folder)
        else:
            self._add_written(step, folder)
        if program not in ("echo", "printf", "grep"):
            self.add_wrapped(args, folder)
        if "/" not in first:
            self._add_program(program)

    def _add_interpreted(self, language: str, args: list[str], step: Step, folder: Path) -> None:
        for text in step.inputs:
            self.add_code(language, text, self.cwd)
        for option, value in zip(["", *args], args, strict=False):
            if option == "-c" or (language == "node" and option in ("-e", "-p", "--eval", "--print")):
                self.add_code(language, value, self.cwd)
                return
            if option == "-m":
                self.add_code(language, f"import {value}, {value}.__main__", self.cwd)
                return
            if not value.startswith("-") and self._add_named(value, folder, language):
                return
        for name in step.files:
            if LANGUAGES.get(os.path.splitext(name)[1]) == language:
                self._add_named(name, folder)

    def _add_written(self, step: Step, folder: Path) -> None:
        """Read the code that `cat > x.py <<END` or `echo ... > x.py` writes, which is not yet in a file."""
        texts, names = step.inputs, step.files
        if step.words[0] in ("echo", "printf"):
            texts = [word.replace("\\n", "\n") for word in step.words[1:]]
        elif step.words[0] == "tee":
            names = step.words[1:]
        for name in names:
            if language := LANGUAGES.get(os.path.splitext(name)[1]):
                self.add_code(language, "\n".join(texts), self._places(name, folder)[0].parent)

    def _add_named(self, name: str, folder: Path, language: str | None = None) -> bool:
        return any(self.add_file(place, language) for place in self._places(name, folder))

    def _add_program(self, program: str) -> None:
        package = known.for_command(program)
        if package is None:
            self.needs.programs.append(program)
            return
        is_local = self.files.holds(self.cwd / "node_modules/.bin" / program)
        if not is_local and not shutil.which(program, path=SYSTEM_PATH):
            self.needs.imported.append((program, package))

    def _places(self, name: str, folder: Path) -> list[Path]:
        """Return where on the host the file may be that shell code in `folder` calls `name`."""
        request = self.request
        prefixes: Iterable[tuple[str, Path | None]] = (
            (r"\$\{?(CLAUDE_)?SKILL_DIR\}?", request.skill_dir),
            (r"~|\$\{?HOME\}?", request.home),
            (r"/tmp|\$\{?TMPDIR\}?", request.tmp),
            (r"\$\{?(PWD|WORKSPACE)\}?", request.workspace),
            (r"\$[^/]*", folder),  # scripts keep their own folder in a variable
        )
        for pattern, place in prefixes:
            if place and (found := re.match(f"(?:{pattern})(/|$)", name)):
                return [place / name[found.end() :], Path(name)]
        return [place / name for place in (self.cwd, request.skill_dir) if place]


@lru_cache(maxsize=256)
def _python_imports(code: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(python_imports(code)))[:_MOST_PIECES]
