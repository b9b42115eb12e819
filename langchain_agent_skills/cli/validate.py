"""`validate`: the specification, references to missing files, and imports that nothing declares."""

import ast
import os
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import typer

from langchain_agent_skills import Diagnostic, DirectorySource, RunRequest, SkillError
from langchain_agent_skills.cli.options import Json, Sources, listing_of, no_skills, open_source
from langchain_agent_skills.cli.terminal import say, say_json
from langchain_agent_skills.packages import for_module, wanted_by
from langchain_agent_skills.skill import SKILL_DIR_PLACEHOLDER, bundled_files, check_specification, read_skill
from langchain_agent_skills.sources import Scan

_CODE = re.compile(r"^ *(```+|~~~+).*?^ *\1|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_LINK = re.compile(r"\]\((?![/#~])([^\s()#?:<>{}$*]+)(?:#[^\s)]*)?(?: +\"[^\"\n]*\")?\)")
_PATH = re.compile(r"(?<![A-Za-z0-9_./-])(?:\./)?((?:scripts|references|assets)/[\w./-]+\.[A-Za-z0-9]+)")


def validate(
    sources: Sources = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Check skills against the agentskills.io specification, and for broken references and undeclared imports."""
    findings: dict[Path, list[Diagnostic]] = {}
    for location in sources or ["."]:
        findings |= _check_source(location)
    failed = {path for path, found in findings.items() if _fails(found, strict)}
    if as_json:
        rows = []
        for path, found in findings.items():
            rows.append({"path": path, "valid": path not in failed, "findings": [*map(asdict, found)]})
        say_json(rows)
    else:
        for found in findings.values():
            for finding in found:
                _print_finding(finding)
        say(f"{len(findings) - len(failed):,} of {len(findings):,} valid.", "bold")
    raise typer.Exit(1 if failed else 0)


def _fails(findings: list[Diagnostic], strict: bool) -> bool:
    if strict:
        return bool(findings)
    return any(finding.level == "error" for finding in findings)


def _print_finding(finding: Diagnostic) -> None:
    if finding.path and Path.cwd() in finding.path.parents:
        finding = replace(finding, path=finding.path.relative_to(Path.cwd()))
    say(finding, "red" if finding.level == "error" else "yellow")


def _check_source(location: str) -> dict[Path, list[Diagnostic]]:
    source = open_source(location)
    if isinstance(source, DirectorySource):
        root = source.path
    else:
        listing = listing_of(source)
        paths = [skill.path for skill in listing if skill.path]
        paths += [finding.path for finding in listing.diagnostics if finding.path]
        if not paths:
            raise no_skills([location])
        root = Path(os.path.commonpath(paths))
    # A listing collapses copies and leaves out what cannot load, but the scan remembers each file that it met.
    scan = Scan(root)
    files = {Path(os.path.realpath(path.parent), path.name) for path in map(Path, scan.skill_files) if path.is_file()}
    findings = {d.path: [d] for d in scan.listing.diagnostics if d.level == "error" and d.path}
    for file in sorted(files):
        findings[file] = list(check_specification(file))
        skill, _ = read_skill(file)
        if skill:
            findings[file] += _check_contents(file)
    if not findings:
        raise no_skills([location])
    return findings


def _check_contents(file: Path) -> Iterator[Diagnostic]:
    """Yield warnings about the skill whose `SKILL.md` is `file`."""
    folder = file.parent
    names = bundled_files(folder)
    yield from _broken_references(file, names)
    # A skill inside this one is checked on its own.
    inner = tuple(name[: -len("skill.md")] for name in names if name.lower().endswith("/skill.md"))
    scripts = [folder / name for name in names if name.endswith(".py") and not name.startswith(inner)]
    yield from _undeclared_imports(folder, scripts)


def _broken_references(file: Path, names: list[str]) -> Iterator[Diagnostic]:
    text = SKILL_DIR_PLACEHOLDER.sub(".", file.read_text("utf-8-sig"))
    prose = _CODE.sub(lambda code: re.sub(".", " ", code[0]), text)  # a link inside code is an example
    # By name and not by asking the disk, which may ignore case.
    present = {*names, file.name}
    for name in names:
        present.update(parent.as_posix() for parent in Path(name).parents)
    without_links = _LINK.sub(lambda link: " " * len(link[0]), text)
    for found in (*_LINK.finditer(prose), *_PATH.finditer(without_links)):
        name = posixpath.normpath(unquote(found[1]))
        if name not in present and not (name.startswith("..") and os.path.exists(file.parent / name)):
            present.add(name)
            line = text.count("\n", 0, found.start()) + 1
            yield Diagnostic("warning", f"{name} is not in the skill.", "Add it, or correct the path.", file, line)


def _undeclared_imports(folder: Path, scripts: list[Path]) -> Iterator[Diagnostic]:
    imports: dict[Path, dict[str, int]] = {}
    declared: dict[Path, str] = {}
    for script in scripts:
        try:
            request = RunRequest(workspace=folder, script=script, skill_dir=folder)
            declared[script] = " ".join(wanted_by(request).python)
            with warnings.catch_warnings(action="ignore"):  # about the script's own style
                imports[script] = dict(_imports(ast.parse(script.read_bytes())))
        except (SkillError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line = getattr(error, "lineno", None)
            yield Diagnostic("warning", f"It would not start: {str(error).rstrip('.')}.", "Correct it.", script, line)
    provided = set(sys.stdlib_module_names)
    for script in scripts:
        provided.update(part.removesuffix(".py") for part in script.relative_to(folder).parts)
    imported = set[str]().union(*imports.values())
    for script, modules in imports.items():
        # A helper runs with the packages of whichever script imports it.
        is_helper = script.stem in imported or (script.parent / "__init__.py").exists()
        packages = " ".join(declared.values()) if is_helper else declared[script]
        for module, line in modules.items():
            # Most packages' names hold their module's, as `pyyaml` does `yaml`.
            package = for_module("python", module)
            name = package.name if package else module.lower().replace("_", "-")
            if module not in provided and name.removesuffix("-headless").removesuffix("-binary") not in packages:
                provided.add(module)  # once is enough to say it
                fix = f"Add {package or 'its package'} to requirements.txt or to a `# /// script` header."
                yield Diagnostic("warning", f"`{module}` is imported but not declared.", fix, script, line)


def _imports(node: ast.AST) -> Iterator[tuple[str, int]]:
    """The top-level modules that the code imports, except those with a fallback."""
    if isinstance(node, ast.Import):
        yield from ((alias.name.partition(".")[0], node.lineno) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module.partition(".")[0], node.lineno
    elif not (isinstance(node, ast.Try) and any(map(_goes_on_without, node.handlers))):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _goes_on_without(handler: ast.ExceptHandler) -> bool:
    code = ast.unparse(handler)
    return bool(re.match(r"except.*(Import|ModuleNotFound)Error", code)) and not re.search(r"\b(raise|exit)\b", code)
