"""`doctor`: what this machine can run, and which model would be used."""

import os
from dataclasses import asdict

import typer

from langchain_agent_skills import SandboxRunner
from langchain_agent_skills.cli.models import default_model, endpoint, is_configured
from langchain_agent_skills.cli.options import Json
from langchain_agent_skills.cli.terminal import say, say_json


def doctor(as_json: Json = False) -> None:
    """Show the sandbox in use and why, the interpreters, and the model settings."""
    report = SandboxRunner().report()
    key = "set" if os.getenv("OPENAI_API_KEY") else "not set"
    model = {"name": default_model(), "endpoint": endpoint(), "key": key}
    if as_json:
        say_json({**asdict(report), "model": model})
    else:
        works = f"{report.backend}, the first to run a script and keep an outside file from it"
        sections = {
            f"Sandbox: {works if report.backend else 'none works, so scripts need --unconfined'}": report.passed_over,
            "Interpreters:": report.interpreters,
            "Model:" if is_configured() else "Model: none until OPENAI_API_KEY or OPENAI_BASE_URL is set": model,
        }
        for title, rows in sections.items():
            say(title, "bold")
            for name, value in rows.items():
                say(f"  {name}: {value}")
    raise typer.Exit(0 if report.backend else 1)
