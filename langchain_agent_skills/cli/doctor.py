"""`doctor`: what this machine can run, which model would be used, and an estimate of what skills will need."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from langchain_agent_skills import ContainerRunner, RunRequest, SandboxRunner, Skill, SkillError, SkillToolkit
from langchain_agent_skills._util import can_write, is_noexec, remove_tree, writable_cache_dir
from langchain_agent_skills.cli.models import endpoint
from langchain_agent_skills.cli.options import Json, open_toolkit
from langchain_agent_skills.cli.terminal import say, say_json
from langchain_agent_skills.models import default_model, is_configured
from langchain_agent_skills.packages import (
    PROGRAMS,
    Files,
    Needs,
    Package,
    as_listed,
    for_command,
    known_program,
    needs_of,
    survey_skill,
    system_package,
    unmet_python_versions,
)
from langchain_agent_skills.sandbox import (
    DEFAULT_IMAGE,
    LANGUAGES,
    Containers,
    SandboxError,
    find_interpreters,
    find_program,
)
from langchain_agent_skills.workspace import default_root

_WITHOUT_A_SANDBOX = {
    "under gVisor (runsc, Cloud Run's first generation, GKE Sandbox)": (
        "it has no Landlock and cannot start bubblewrap. Use the ordinary runtime, or RemoteRunner, or for trusted "
        "skills SubprocessRunner. gVisor protects the host from a script, but not your application"
    ),
    "on other Linux": "install bubblewrap, or use a kernel that has Landlock",
    "on Linux or macOS": "start docker or podman, and scripts run in containers",
    "anywhere": "--unconfined, or SubprocessRunner in code, runs scripts with all your rights",
}
_TRIAL_SKILL = "---\nname: trial\ndescription: Checks that scripts run.\n---\nRun trial.py.\n"
_TRIAL_SCRIPT = "with open('trial.txt', 'w') as file:\n    file.write('ran')\n"
_LABELS = {
    "packages": "Installed when needed",
    "needs_permission": "Packages that need a grant",
    "unknown_modules": "Modules whose package must be granted",
    "variables": "Secrets that it reads",
    "hosts": "Hosts that its scripts name",
    "programs": "Programs that it starts",
    "fetched": "Programs that are fetched when needed",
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


def doctor(
    sources: Annotated[list[str] | None, typer.Argument(help="Also list what each of these skills will need.")] = None,
    as_json: Json = False,
) -> None:
    """Show the sandbox in use and why, the interpreters, the model settings, and what skills will need."""
    skills = {}
    if sources:
        skills = {skill.name: _needs_of_skill(skill) for skill in open_toolkit(sources).list_skills()}
    runner = SandboxRunner()
    report = runner.report()
    passed_over, uses_containers = report.passed_over, False
    if not report.backend:  # the default runner then turns to containers
        problems = problems_with_containers()
        passed_over, uses_containers = passed_over | problems, not problems
    failure = _failure_of_a_real_run(ContainerRunner() if uses_containers else runner)
    folders = _folders()
    key = "set" if os.getenv("OPENAI_API_KEY") else "not set"
    model = {"name": default_model(), "endpoint": endpoint(), "key": key}
    if as_json:
        sandbox = asdict(report) | {"passed_over": passed_over, "uses_containers": uses_containers}
        say_json({**sandbox, "run_failure": failure, "folders": folders, "model": model, "skills": skills})
        raise typer.Exit(1 if failure else 0)

    if report.backend:
        _section(
            f"Sandbox: {report.backend}, the first to run a script and keep an outside file from it", report.passed_over
        )
    elif uses_containers:
        _section(f"Sandbox: containers of {DEFAULT_IMAGE}, because this machine has none that works", passed_over)
    else:
        _section("Sandbox: none works, so scripts are refused", passed_over)
        _section("What to do:", _WITHOUT_A_SANDBOX)
    if report.backend == "landlock" and not report.has_namespaces:
        say("  There are no namespaces here, so runs are traced. That is slower for jobs that open many files.")
    if report.backend or uses_containers:
        say(f"A real run failed: {failure}" if failure else "A real run worked.", "bold")
    _section("Folders:", folders)
    _section("Interpreters:", report.interpreters)
    _section("Model:" if is_configured() else "Model: none until OPENAI_API_KEY or OPENAI_BASE_URL is set", model)
    for name, needs in skills.items():
        rows = {_LABELS[kind]: ", ".join(items) for kind, items in needs.items() if items}
        _section(f"Skill {name}:" if rows else f"Skill {name}: needs nothing more", rows)
    raise typer.Exit(1 if failure else 0)


def problems_with_containers() -> dict[str, str]:
    """Return why each engine cannot run the default image, or nothing if one can."""
    try:
        Containers().prove()
    except SandboxError as error:
        return dict(error.details["problems"])
    return {}


def _failure_of_a_real_run(runner: SandboxRunner | ContainerRunner) -> str | None:
    """Run a script as an application in this folder would, remove what that made, and return why it failed."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            skill = Path(folder, "trial")
            skill.mkdir()
            (skill / "SKILL.md").write_text(_TRIAL_SKILL, "utf-8")
            (skill / "trial.py").write_text(_TRIAL_SCRIPT, "utf-8")
            root = default_root()
            # A root that is not there yet is tried under another name beside it, so that none is left behind.
            trial_root = root.with_name(f".trial-{uuid.uuid4().hex}{root.name}")
            toolkit = SkillToolkit(skill, runner=runner, workspace_root=root if os.path.lexists(root) else trial_root)
            thread_id = f"doctor-{uuid.uuid4().hex}"
            workspace = toolkit.workspace(thread_id)
            try:
                toolkit.run("trial", "trial.py", thread_id=thread_id, check=True)
                workspace.read("trial.txt")
            finally:
                with suppress(SkillError, OSError):
                    workspace.delete()
                remove_tree(trial_root)
    except (SkillError, OSError) as error:
        return str(error) or repr(error)
    return None


def _folders() -> dict[str, str]:
    """Say where files are kept, and what is wrong there."""
    try:
        root, cache = default_root(), writable_cache_dir()
    except OSError as error:
        return {"cache": str(error)}
    folders = {"workspaces": str(root), "cache": str(cache)}
    if not can_write(root):
        folders["workspaces"] += " (cannot be written: set workspace_root=)"
    if not can_write(cache):
        folders["cache"] += " (cannot be written, so no package installs: set LANGCHAIN_AGENT_SKILLS_CACHE)"
    elif is_noexec(cache):
        folders["cache"] += " (mounted noexec, so no compiled package loads: set LANGCHAIN_AGENT_SKILLS_CACHE)"
    return folders


def _section(title: str, rows: Mapping[str, object]) -> None:
    say(title, "bold")
    for name, value in rows.items():
        say(f"  {name}: {value}")


def _needs_of_skill(skill: Skill) -> dict[str, list[str]]:
    """Return a sorted list for each of `_LABELS`."""
    if skill.path is None:
        return {kind: [] for kind in _LABELS}
    survey = survey_skill(skill.path, skill.nested)
    files = Files.of_skill(RunRequest(workspace=skill.path, skill_dir=skill.path))
    texts = [files.text(script) for script in survey.scripts]
    examples = list(_needs_of_examples(skill.instructions, skill.path))

    packages = _packages(survey.declared, survey.undeclared, examples)
    free = {package for package in packages if as_listed(package)}
    if not skill.is_foreign:
        declared = {package.key for package in survey.declared}
        free |= {package for package in packages if package.key in declared}
    names = " ".join(package.name for package in packages)
    modules = {module for needs in survey.needs for _, module in needs.unknown}

    programs = _programs([*survey.needs, *examples], texts, skill.instructions)
    if any(package.registry == "npm" for package in packages):
        programs.add("npm")
    absent = {name for name in programs if not find_program(name)} | set(_lacking_interpreters(survey.scripts))
    fetched = {name for name in absent if known_program(name)}
    lacking = {_with_its_package(name) for name in absent - fetched}
    for needs in survey.needs:
        lacking.update(f"Python {wanted}" for wanted in unmet_python_versions(needs).values())

    found: dict[str, Iterable[object]] = {
        "packages": (_shown(package) for package in free),
        "needs_permission": (_shown(package) for package in packages - free),
        # Most packages' names hold their module's.
        "unknown_modules": (module for module in modules if module.lower().replace("_", "-") not in names),
        "variables": (name for text in (*texts, skill.instructions) for name in _SECRET.findall(text)),
        "hosts": (host for text in texts if _USES_NETWORK.search(text) for host in _HOST.findall(text)),
        "programs": programs,
        "fetched": fetched,
        "lacking": lacking,
        "problems": survey.problems,
    }
    return {kind: sorted(set(map(str, items))) for kind, items in found.items()}


def _packages(declared: Iterable[Package], undeclared: Iterable[Package], examples: list[Needs]) -> set[Package]:
    """Return each package once. What is declared wins over what a script imports, and that over an example."""
    mentioned: list[Package] = []
    for needs in examples:
        mentioned += needs.in_headers
        mentioned += dict(needs.imported).values()
    mentioned += sorted(undeclared)
    mentioned += sorted(declared)
    by_key = {package.key: package for package in mentioned}
    return set(by_key.values())


def _programs(all_needs: list[Needs], scripts: list[str], instructions: str) -> set[str]:
    """Return the programs that a skill starts, but for those that we would provide."""
    words: set[str] = set()
    for needs in all_needs:
        words.update(needs.programs)
    programs = _real_programs(words, "\n".join([*scripts, instructions]))
    for script in scripts:
        programs.update(_STARTED.findall(script))
    programs -= {*PROGRAMS, "npm", "npx", "python", "python3"}
    return {name for name in programs if not for_command(name)}


def _with_its_package(command: str) -> str:
    package = system_package(command)
    return f"{command} (in the system package {package})" if package else command


def _shown(package: Package) -> str:
    return f"npm:{package}" if package.registry == "npm" else str(package)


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
