"""`validate`: every SKILL.md of a source, judged strictly."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from langchain_agent_skills import Diagnostic, DirectorySource, SkillToolkit
from langchain_agent_skills.cli.contents import check_contents
from langchain_agent_skills.cli.options import Json, Sources, no_skills, open_source
from langchain_agent_skills.cli.terminal import say, say_json
from langchain_agent_skills.skill import check_specification, read_skill
from langchain_agent_skills.sources import Scan


def validate(
    sources: Sources = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Check skills against the agentskills.io specification, and for broken references and undeclared imports."""
    findings: dict[Path, list[Diagnostic]] = {}
    for location in sources or ["."]:
        findings |= _check_source(location)
    failed = {path for path, found in findings.items() if any(strict or d.level == "error" for d in found)}
    if as_json:
        say_json(
            [{"path": p, "valid": p not in failed, "findings": [*map(asdict, found)]} for p, found in findings.items()]
        )
    else:
        for finding in (finding for found in findings.values() for finding in found):
            say(str(finding).removeprefix(os.getcwd() + os.sep), "red" if finding.level == "error" else "yellow")
        say(f"{len(findings) - len(failed):,} of {len(findings):,} valid.", "bold")
    raise typer.Exit(int(bool(failed)))


def _check_source(location: str) -> dict[Path, list[Diagnostic]]:
    source = open_source(location)
    if isinstance(source, DirectorySource):
        root = source.path
    else:
        toolkit = SkillToolkit(source)
        paths = [s.path for s in toolkit.list_skills() if s.path] + [d.path for d in toolkit.diagnostics() if d.path]
        if not paths:
            raise no_skills([location])
        root = Path(os.path.commonpath(paths))
    # A listing collapses copies and leaves out what cannot load, but the scan remembers each file that it met.
    scan = Scan(root)
    files = {Path(os.path.realpath(path.parent), path.name) for path in map(Path, scan.skill_files) if path.is_file()}
    findings = {d.path: [d] for d in scan.listing.diagnostics if d.level == "error" and d.path}
    for file in sorted(files):
        findings[file] = [*check_specification(file), *(check_contents(file) if read_skill(file)[0] else ())]
    if not findings:
        raise no_skills([location])
    return findings
