"""Advice after a run: what the model can do next, or what it must ask the user to allow.

Each hint puts a recorded fact into words, such as a host that the proxy refused. None is drawn from what a script
printed. `runs/explain.py` chooses among them.
"""

import json
import platform
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from langchain_agent_skills.packages import Package, Registry
from langchain_agent_skills.skill import RunRequest

KILLED = (
    "The run was killed with SIGKILL, and no cause was recorded. Unless it killed itself, the machine has probably "
    "run out of memory: work on less data at once."
)
FILE_TOO_LARGE = (
    "A file reached the size limit. Write smaller files, or tell the user that "
    "SandboxRunner(max_file_mb=...) raises it."
)


def run_again(packages: Iterable[Package]) -> str:
    """Return the hint for packages that turned out to be needed, and are allowed."""
    return (
        f"The run lacked {_names(packages)}, which will now be installed for this conversation. "
        "Run it again, if it is safe to repeat what it did before it stopped."
    )


def not_installed(cause: object) -> str:
    """Return the note for packages without which a run was started."""
    return f"{cause}\nThe run started without the packages at fault. Do not try the same install again."


def host_has(modules: Sequence[str]) -> str:
    """Return the note for modules that could not be installed, and that the application has."""
    return (
        f"The application itself has {', '.join(modules)}. Tell the user that scripts can import its packages with "
        "SkillToolkit(..., runner=SandboxRunner(host_packages=True))."
    )


def noexec_cache() -> str:
    """Return the note for a failed run whose packages are on a mount from which nothing can be executed."""
    return (
        "Installed packages are on a noexec mount, so their compiled modules and commands cannot be loaded. If that is "
        "the failure, tell the user to set LANGCHAIN_AGENT_SKILLS_CACHE to a folder on another mount, or to mount this "
        "one with exec, as in `--tmpfs /tmp:exec`."
    )


def not_allowed(skill_name: str | None, packages: Sequence[Package]) -> str:
    """Return the advice for packages that were refused."""
    return (
        f"Not installed, because it is not allowed here: {_names(packages)}. Do without it, or stop and tell the user "
        f"that the application can allow it with {granted(skill_name, _arguments(packages))}{_if_named(skill_name)}."
    )


def must_ask(skill_name: str | None, packages: Sequence[Package]) -> str:
    """Return the advice for packages about which a person has yet to be asked."""
    return f"Not installed without permission: {_names(packages)}. {_request(skill_name, _arguments(packages))}"


def own_module(module: str, skill_name: str, file: str, request: RunRequest) -> str:
    """Return the hint for a module that is a skill's `file`, and so no package."""
    top = module.partition(".")[0]
    parts = PurePosixPath(file).with_suffix("").parts
    folder = PurePosixPath("$SKILL_DIR", *parts[: parts.index(top)])
    advice = (
        f'Run a command that has skill_name={_quoted(skill_name)} and starts with PYTHONPATH="{folder}:$PYTHONPATH".'
    )
    if request.script:
        advice += " If you cannot run commands, tell the user that the script does not find its own module."
    return f"{top} is no package, but the skill's own {file}. {advice}"


def unknown_module(skill_name: str | None, registry: Registry, module: str, can_ask: bool) -> str:
    """Return the hint for a module whose package is not guessed."""
    option = "npm" if registry == "npm" else "packages"
    right = f'{option}=["<the name of its package>"]'
    cause = f"The module {module} is not installed, and no well-known package provides it."
    if can_ask:
        return f"{cause} If you are sure which package does: {_request(skill_name, right)}"
    return (
        f"{cause} If it is not a file that should be there, do without it, or stop and tell the user that the "
        f"application can allow it with {granted(skill_name, right)}{_if_named(skill_name)}."
    )


def other_python(script: str, wanted: str) -> str:
    """Return the note for a script whose `requires-python` this Python does not meet."""
    return (
        f"{script} needs Python {wanted}, and ran with {platform.python_version()}. "
        "If it failed, stop and tell the user that the application must run on that version."
    )


def at_longest_timeout(seconds: float) -> str:
    """Say that a run reached a limit that no call can raise."""
    return f"The run reached {seconds:g} seconds, the most that this application allows. Do the work in smaller steps."


def timed_out(seconds: float | None) -> str:
    """Return the hint for a run that was stopped."""
    limit = "its time limit" if seconds is None else f"the time limit of {seconds:g} seconds"
    return f"The run reached {limit}. Give the call a longer timeout, or do the work in smaller steps."


def refused_hosts(skill_name: str | None, hosts: Sequence[str], can_ask: bool) -> str:
    """Return the way to allow hosts that the proxy refused."""
    listed = _quoted(list(hosts[:20]))
    if can_ask:
        return _request(skill_name, f"hosts={listed}")
    call = granted(skill_name, f"network={listed}") + _if_named(skill_name)
    return f"If it is needed, stop and tell the user that the application can allow it with {call}."


def name_the_skill(skill_names: Sequence[str]) -> str:
    """Return the hint for a command that was refused a host which these loaded skills may reach."""
    names = " or ".join(map(_quoted, skill_names))
    return f"A command has a skill's hosts and secrets only if it names the skill. Give it skill_name={names}."


def granted(skill_name: str | None, right: str) -> str:
    """Return the call that gives a skill a right."""
    return f"source.granted({_quoted(skill_name or '<skill>')}, {right})"


def _request(skill_name: str | None, arguments: str) -> str:
    skill = f"skill_name={_quoted(skill_name)}, " if skill_name else ""
    return f"Call request_permission({skill}{arguments}, reason=...), then run it again."


def _if_named(skill_name: str | None) -> str:
    return "" if skill_name else ", for commands that have that skill_name"


def _arguments(packages: Sequence[Package]) -> str:
    lists = {
        option: list(dict.fromkeys(str(package) for package in packages if package.registry == registry))
        for option, registry in (("packages", "python"), ("npm", "npm"))
    }
    return ", ".join(f"{option}={_quoted(names[:40])}" for option, names in lists.items() if names)


def _names(packages: Iterable[Package]) -> str:
    return ", ".join(list(dict.fromkeys(map(str, packages)))[:40])


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
