"""Advice after a failed run: what the model can do next, or what it must ask the user to allow.

It is drawn from the run's request and output alone, so it reveals nothing about the host.
"""

import json
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from langchain_agent_skills.packages import Package, Registry, ending_of
from langchain_agent_skills.skill import RunRequest, RunResult

OTHER_SOURCE = (
    "Packages are installed by name from the application's registry, never from a URL, a path or another index. "
    "Local Python code needs no install: put its folder on PYTHONPATH."
)
_SANDBOXES = ("bubblewrap", "landlock", "seatbelt", "remote")
_NETWORK = re.compile(
    r"name resolution|name or service not known|nodename nor servname|network is unreachable|connection refused"
    r"|could not resolve|failed to connect|urlopen error|NewConnectionError|ConnectError|EAI_AGAIN|\bENOTFOUND"
    r"|ENETUNREACH|ECONNREFUSED|connect EPERM|socket\.py.*\n(?:.*\n){1,2}PermissionError",
    re.IGNORECASE,
)
_HOST = re.compile(
    r"(?:host='|resolve host:? '?|resolve '|EAI_AGAIN |ENOTFOUND |ECONNREFUSED |connect to (?:host )?)"
    r"([\w-]+\.[\w.-]+|localhost)"
)
_DENIED = re.compile(r"permission denied|not permitted|no such file|read-only file system", re.IGNORECASE)
_PATH = re.compile(r"(?<=['‘])/[^'’]+|(?<=\")/[^\"]+|(?<!\S)/[^\s:,]+")
_WRITING = re.compile(
    r"read-only|cannot (?:create|touch|remove)|open\(.*['\"][wax]b?\+?['\"]|\b(?:write|save|mkdir|makedirs)|\bto_csv",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"(?<=KeyError: ')[A-Z][A-Z0-9_]+(?=')|\b[A-Z][A-Z0-9_]*_(?:KEY|TOKEN|SECRET|PASSWORD)\b")
_SAYS_UNSET = re.compile(r"KeyError|\b(un)?set\b|missing|required|not found|unbound|export|provide|configure", re.I)
_FIXED_ADVICE = {
    r"Executable doesn't exist|Could not find Chrome|playwright install": (
        "A browser cannot be downloaded here, and need not be if the machine has Chromium: just launch it, as in "
        'launch(executable_path=shutil.which("chromium")). If it has none, stop and ask the user to install it.'
    ),
    r"No usable sandbox|without --no-sandbox": "Start the browser with --no-sandbox. The run itself is confined.",
}
_LIMITS = {
    r"MemoryError|Cannot allocate memory|out of memory": (
        "The run reached its memory limit. Work on less at a time, or tell the user that "
        "SandboxRunner(max_memory_mb=...) raises it."
    ),
    r"File too large|File size limit exceeded|EFBIG": (
        "A file reached the size limit. Write smaller files, or tell the user that "
        "SandboxRunner(max_file_mb=...) raises it."
    ),
}


def run_again(packages: Iterable[Package]) -> str:
    """Return the hint for packages that turned out to be needed, and are allowed."""
    return (
        f"The run lacked {_names(packages)}, which will now be installed for this conversation. "
        "Run it again, if it is safe to repeat what it did before it stopped."
    )


def not_installed(cause: object) -> str:
    """Return the note for packages without which a run was started."""
    return f"{cause}\nThe run started without the packages at fault. Do not try the same install again."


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


def missing_program(program: str) -> str:
    """Return the hint for a program that no well-known package provides."""
    return (
        f"The program {program} is not installed where this runs, and a run cannot install system programs. "
        "Use another way, or stop and ask the user to install it."
    )


def other_python(script: str, wanted: str) -> str:
    """Return the note for a script whose `requires-python` this Python does not meet."""
    return (
        f"{script} needs Python {wanted}, and ran with {platform.python_version()}. "
        "If it failed, stop and tell the user that the application must run on that version."
    )


def timed_out(seconds: float | None) -> str:
    """Return the hint for a run that was stopped."""
    limit = "its time limit" if seconds is None else f"the time limit of {seconds:g} seconds"
    return (
        f"The run reached {limit}. Do the work in smaller steps, or tell the user that the runner's timeout= raises it."
    )


def failure_hint(request: RunRequest, result: RunResult, can_ask: bool, with_hosts: Sequence[str]) -> str | None:
    """Explain a failure that is not about packages, or return None if its cause is not clear.

    `with_hosts` names the loaded skills that may reach some host.
    """
    if result.refused_hosts:
        return _network_advice(request, result.refused_hosts, can_ask)
    if result.exit_code in (0, None):
        return None
    text, is_confined = ending_of(result), result.backend in _SANDBOXES
    for pattern, advice in (_FIXED_ADVICE | _LIMITS if is_confined else {}).items():
        if re.search(pattern, text):
            return advice
    if "EOFError" in text and request.stdin is None:
        return "The script asked for input. Give its answers as stdin, one on each line."
    if is_confined and not request.grant.network and _failed_to_connect(request, result):
        if with_hosts and request.skill_name is None:
            names = " or ".join(map(_quoted, with_hosts))
            return f"A command has a skill's hosts and secrets only if it names the skill. Give it skill_name={names}."
        if result.backend == "remote":
            call = granted(request.skill_name, "network=True")
            return f"The run has no network. Stop and tell the user that scripts, but no commands, get it with {call}."
        return _no_network(request, text, can_ask)
    if hint := _unset_variable(request, text):
        return hint
    return _denied_path(request, text) if is_confined else None


def granted(skill_name: str | None, right: str) -> str:
    """Return the call that gives a skill a right."""
    return f"source.granted({_quoted(skill_name or '<skill>')}, {right})"


def _failed_to_connect(request: RunRequest, result: RunResult) -> bool:
    is_silent = not result.stderr.strip()  # as `curl -s` and `wget -q` are
    for program, codes in (("curl", (5, 6, 7)), ("wget", (4,))):
        if is_silent and result.exit_code in codes and program in (request.command or ""):
            return True
    return _NETWORK.search(ending_of(result)) is not None


def _no_network(request: RunRequest, text: str, can_ask: bool) -> str:
    hosts = _HOST.findall(text) or re.findall(r"https?://([\w.-]+)", " ".join([request.command or "", *request.args]))
    hosts = [host.rstrip(".") for host in dict.fromkeys(hosts)][:10]
    outside = [host for host in hosts if not re.fullmatch(r"localhost|127\.[\d.]+|0\.0\.0\.0", host)]
    if not outside and (hosts or re.search(r"(?i)connection refused|ECONNREFUSED", text)):
        return (
            "Nothing listens there. A run reaches only a server that it started itself, so start the server and use "
            "it in one command. For a server on the user's machine, stop and tell the user to allow its port with "
            + granted(request.skill_name, 'network=["127.0.0.1:<port>"]')
        ) + "."
    if request.grant.hosts:
        return "The run's only way out is the proxy in $HTTPS_PROXY, which this program did not use. Make it use that."
    return f"The sandbox has no network. {_network_advice(request, outside or ['<host>'], can_ask)}"


def _network_advice(request: RunRequest, hosts: Sequence[str], can_ask: bool) -> str:
    listed = _quoted(list(hosts[:20]))
    if can_ask and not request.grant.holds_credential:
        return _request(request.skill_name, f"hosts={listed}")
    call = granted(request.skill_name, f"network={listed}") + _if_named(request.skill_name)
    return f"If it is needed, stop and tell the user that the application can allow it with {call}."


def _unset_variable(request: RunRequest, text: str) -> str | None:
    lines = "\n".join(filter(_SAYS_UNSET.search, text.splitlines()))
    given = {*request.grant.real_env, *request.grant.secrets}
    names = [name for name in _VARIABLE.findall(lines) if name not in given]
    if not names or ("_" not in names[-1] and "environ" not in text):  # a table's column can be in capitals too
        return None
    right = f'settings={{"{names[-1]}": ...}}'
    unless_a_key = " If it is a key, it belongs in secrets= instead."
    if re.search("KEY|TOKEN|SECRET|PASSWORD", names[-1]):
        right = f'network=["<its host>"], secrets={{"{names[-1]}": ...}}'
        unless_a_key = ""
    return (
        f"The variable {names[-1]} is not set. Do not make up a value. Stop and tell the user that the application "
        f"can supply it with {granted(request.skill_name, right)}{_if_named(request.skill_name)}.{unless_a_key}"
    )


def _denied_path(request: RunRequest, text: str) -> str | None:
    lines = text.splitlines()
    for number, line in reversed(list(enumerate(lines))):
        paths = _PATH.findall(line) if _DENIED.search(line) else []
        if not paths:
            continue
        path, is_absent = PurePosixPath(paths[-1]), "no such" in line.lower()
        is_in_skill = request.skill_dir is not None and path.is_relative_to(request.skill_dir)
        if is_in_skill and not is_absent:
            return (
                "The skill's folder is read-only. Send the output to the workspace. If the script can only write "
                'beside itself, run a copy with a command that has its skill_name: cp -r "$SKILL_DIR" copy'
            )
        if is_in_skill or any(path.is_relative_to(folder) for folder in (request.workspace, request.home) if folder):
            continue
        is_written = _was_written(request, str(path), "\n".join(lines[max(0, number - 8) : number + 1]))
        if is_written and path.is_relative_to("/tmp"):  # the run's own, in which only the folder is missing
            continue
        if is_written:
            return f"{path} cannot be written. Send the output to the workspace, $HOME or /tmp."
        if not re.match(r"/(usr|bin|dev|proc|sys)/", str(path)):
            return (
                f"{path} may be outside the sandbox. If it is the user's, stop and ask them to add it to the workspace "
                f"or to allow reading it with {granted(request.skill_name, f'read=[{_quoted(str(path))}]')}."
            )
    return None


def _was_written(request: RunRequest, path: str, report: str) -> bool:
    typed = request.command or " ".join(request.args)
    if re.search(rf"(>|\s-o|^-o|--out[\w-]*)[ =]*['\"]?{re.escape(path)}", typed):
        return True
    if re.search(rf"open\(['\"]{re.escape(path)}['\"], *['\"][wax]", typed):
        return True
    return _WRITING.search(_PATH.sub("", report)) is not None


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
