"""`new` and `pack`."""

import json
import re
import shlex
import zipfile
from pathlib import Path
from typing import Annotated

import typer

from langchain_agent_skills import SkillError
from langchain_agent_skills._util import is_private_key
from langchain_agent_skills.cli.terminal import note, say
from langchain_agent_skills.skill import bundled_files, parse_skill, read_skill, skill_file_in
from langchain_agent_skills.sources import MAX_BYTES, MAX_FILES, check_limits

_SKILL = """\
---
name: "{name}"
description: Greets a person by name. Replace this with what your skill does, and when to use it.
---

# {name}

1. Run `scripts/main.py --name <name>`.
2. Give the user the greeting that it prints.
"""
_SCRIPT = '''\
# /// script
# dependencies = []
# ///
"""Print a greeting. List the packages that you import above, and write output files to the current folder."""

import argparse

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--name", default="world")
print(f"Hello, {parser.parse_args().name}!")
'''
_CASE = {
    "id": 1,
    "prompt": "Greet Ada.",
    "expected_output": "The greeting that the script prints.",
    "assertions": ["The answer contains `Hello, Ada!`"],
}
# Beyond what the library never counts as part of a skill, such as .env, .git and __pycache__.
_NOT_PACKED = re.compile(
    r"(?:^|/)(?:\.(?:idea|vscode|ipynb_checkpoints|\w+_cache|_.*)|thumbs\.db|desktop\.ini)(?:/|$)"
    r"|(?:\.(?:pyc|swp|skill)|~)$",
    re.IGNORECASE,
)


def new(folder: Annotated[Path, typer.Argument(help="The folder to make. Its name is the skill's.")]) -> None:
    """Start a skill that validates and runs."""
    text = _SKILL.format(name=folder.name)
    skill, problems = parse_skill(text.encode(), folder / "SKILL.md")
    if problems or not skill:
        raise SkillError(f"{folder.name!r} cannot name a skill. Use up to 64 lowercase letters, digits and hyphens.")
    if folder.exists() and any(folder.iterdir()):
        raise SkillError(f"{folder} already has files in it.")
    (folder / "scripts").mkdir(parents=True)
    (folder / "SKILL.md").write_text(text, "utf-8")
    (folder / "scripts/main.py").write_text(_SCRIPT, "utf-8")
    (folder / "evals").mkdir()
    cases = json.dumps({"skill_name": skill.name, "evals": [_CASE]}, indent=2, ensure_ascii=False)
    (folder / "evals/evals.json").write_text(cases + "\n", "utf-8")
    say(f"Made {folder}. Try it:")
    say(f"  langchain-agent-skills run {skill.name} main.py -s {shlex.quote(str(folder))} -- --name Ada")


def pack(
    folder: Annotated[Path, typer.Argument(help="One skill's folder.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: NAME.skill.")] = None,
) -> None:
    """Write a skill as a .skill archive, without secrets or litter."""
    folder = folder.resolve()
    if not (main := skill_file_in(folder)):
        raise SkillError(f"There is no SKILL.md in {folder}.")
    skill, problems = read_skill(main)
    if not skill:
        raise SkillError(f"{main}: {problems[0].message} {problems[0].fix}")
    stem = re.sub(r"[^\w-]+", "-", skill.name)
    output = output or Path(f"{stem}.skill")
    if output.suffix.lower() not in (".skill", ".zip"):
        raise SkillError(f"{output} must end in .skill or .zip to be loaded as an archive.")
    files = {"SKILL.md": main}
    for name in bundled_files(folder):
        real = (folder / name).resolve()
        if _NOT_PACKED.search(name) or _NOT_PACKED.search(real.name) or real == output.resolve():
            note(f"Left out: {name}")
        elif name != main.name and is_private_key(real):
            note(f"Left out: {name}, which holds a private key")
        elif name != main.name:
            files[name] = real
    check_limits(len(files), sum(file.stat().st_size for file in files.values()), MAX_FILES, MAX_BYTES)
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in files.items():
            archive.write(file, f"{stem}/{name}")
            say(f"  {name}")
    say(f"Wrote {output} ({output.stat().st_size:,} bytes).")
