"""`doctor`: what this machine can run, which model would be used, and what skills will need."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated

import typer

from langchain_agent_skills import SandboxRunner
from langchain_agent_skills.cli.models import endpoint
from langchain_agent_skills.cli.needs import LABELS, needs_of_skill
from langchain_agent_skills.cli.options import Json, open_toolkit
from langchain_agent_skills.cli.terminal import say, say_json
from langchain_agent_skills.models import default_model, is_configured

_WITHOUT_A_SANDBOX = {
    "under gVisor (runsc, Cloud Run's first generation, GKE Sandbox)": (
        "it has no Landlock and cannot start bubblewrap. Use the ordinary runtime, or RemoteRunner, or for trusted "
        "skills SubprocessRunner. gVisor protects the host from a script, but not your application"
    ),
    "on other Linux": "install bubblewrap, or use a kernel that has Landlock",
    "anywhere": "--unconfined, or SubprocessRunner in code, runs scripts with all your rights",
}


def doctor(
    sources: Annotated[list[str] | None, typer.Argument(help="Also list what each of these skills will need.")] = None,
    as_json: Json = False,
) -> None:
    """Show the sandbox in use and why, the interpreters, the model settings, and what skills will need."""
    skills = {}
    if sources:
        skills = {skill.name: needs_of_skill(skill) for skill in open_toolkit(sources).list_skills()}
    report = SandboxRunner().report()
    key = "set" if os.getenv("OPENAI_API_KEY") else "not set"
    model = {"name": default_model(), "endpoint": endpoint(), "key": key}
    if as_json:
        say_json({**asdict(report), "model": model, "skills": skills})
        raise typer.Exit(0 if report.backend else 1)

    if report.backend:
        _section(
            f"Sandbox: {report.backend}, the first to run a script and keep an outside file from it", report.passed_over
        )
    else:
        _section("Sandbox: none works, so scripts are refused", report.passed_over)
        _section("What to do:", _WITHOUT_A_SANDBOX)
    if report.backend == "landlock" and not report.has_namespaces:
        say("  There are no namespaces here, so runs are traced. That is slower for jobs that open many files.")
    _section("Interpreters:", report.interpreters)
    _section("Model:" if is_configured() else "Model: none until OPENAI_API_KEY or OPENAI_BASE_URL is set", model)
    for name, needs in skills.items():
        rows = {LABELS[kind]: ", ".join(items) for kind, items in needs.items() if items}
        _section(f"Skill {name}:" if rows else f"Skill {name}: needs nothing more", rows)
    raise typer.Exit(0 if report.backend else 1)


def _section(title: str, rows: Mapping[str, object]) -> None:
    say(title, "bold")
    for name, value in rows.items():
        say(f"  {name}: {value}")
