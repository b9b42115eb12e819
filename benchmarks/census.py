"""The share of skills whose entry scripts start with no grant: `python -m benchmarks.census FOLDER`.

Only scripts that parse `--help` are run, with that one argument, in the default sandbox. What a skill declares is
installed, so look through the draw first with `--list`.
"""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from langchain_agent_skills import InMemorySource, Skill, SkillToolkit
from langchain_agent_skills.skill.files import bundled_files, is_script
from langchain_agent_skills.testing import tool_call

PARSES_HELP = re.compile(
    r"""\.parse(_known)?_args\(|@click\.(command|group)|typer\.(Typer|run)\(|["']commander["']|["']yargs"""
    r"""|(==|case) *["']--help["']|includes\(["']--help|--help *(\)|\| *-h)"""
)
CAUSES = {
    "a declared package could not be installed": r"Error: Could not install",
    "it declares a URL or a path": r"not a URL or path",
    "a well-known package could not be installed": r"Note: Could not install",
    "it imports a package that is not well known": r"no well-known package provides|is not allowed here",
    "it does not find its own module": r"is no package, but the skill's own|attempted relative import",
    "it needs a newer Python": r"needs Python|SyntaxError",
    "it needs a program": r"The program \S+ is not installed|which is not installed",
    "it needs a key or a setting": r"The variable \S+ is not set",
    "it needs the network": r"no network",
    "it writes outside its folders": r"read-only|cannot be written",
    "it timed out": r"time limit",
}


@dataclass(frozen=True)
class Candidate:
    skill: Skill
    folder: Path
    scripts: list[str]


def entry_scripts(skill: Skill, folder: Path) -> list[str]:
    """The scripts that parse `--help`: those that the instructions name, or all of them if they name none."""
    names = [name for name in bundled_files(folder, skill.nested) if is_script(name) and "test" not in name.lower()]
    parsing = [name for name in names if PARSES_HELP.search((folder / name).read_text("utf-8", "replace"))]
    return [name for name in parsing if Path(name).name in skill.instructions] or parsing


def candidates(folder: Path) -> list[Candidate]:
    """Every skill that has an entry script. Identical copies count once."""
    skills = sorted(SkillToolkit(folder).list_skills(), key=lambda skill: str(skill.path))
    found = [Candidate(skill, skill.path, entry_scripts(skill, skill.path)) for skill in skills if skill.path]
    return [candidate for candidate in found if candidate.scripts]


def first_failure(toolkit: SkillToolkit, candidate: Candidate) -> str | None:
    """What the model would read about the first script that does not start."""
    tool = next(tool for tool in toolkit.middleware().tools if tool.name == "run_skill_script")
    for script in candidate.scripts:
        call = tool_call(tool.name, skill_name=candidate.skill.name, script_name=script, args=["--help"])
        message = tool.invoke(call, {"configurable": {"thread_id": "census"}})
        # Some scripts end their usage text with a code other than 0.
        if message.status == "error" and not re.match(r"(\[stderr\]\s*)?usage", message.text, re.IGNORECASE):
            return f"{script}: {message.text}"
    return None


def cause_of(failure: str) -> str:
    return next((cause for cause, sign in CAUSES.items() if re.search(sign, failure)), "other")


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=120, help="How many skills to draw.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--list", action="store_true", help="Print the scripts that would be run, and run nothing.")
    options = parser.parse_args(args)

    population = candidates(options.folder)
    drawn = random.Random(options.seed).sample(population, min(options.size, len(population)))
    if options.list:
        print(*(candidate.folder / script for candidate in drawn for script in candidate.scripts), sep="\n")
        return
    causes: Counter[str] = Counter()
    for candidate in drawn:
        skill = replace(candidate.skill, front_matter={})  # a model may call it even if only users are meant to
        with tempfile.TemporaryDirectory() as root:
            failure = first_failure(SkillToolkit(InMemorySource(skill), workspace_root=root), candidate)
        cause = failure and cause_of(failure)
        causes.update([cause] if cause else [])
        row = {"skill": str(candidate.folder), "scripts": len(candidate.scripts), "cause": cause, "said": failure}
        print(json.dumps(row), flush=True)
    print(f"{len(drawn) - causes.total()} of {len(drawn)} start, drawn from {len(population)}.")
    for cause, count in causes.most_common():
        print(f"{count:4} {cause}")


if __name__ == "__main__":
    main()
