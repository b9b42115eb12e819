"""What the sandbox reports, in words: limits, events, refused requests, and runs that could not start."""

import sys
from pathlib import Path

from langchain_agent_skills.sandbox import (
    MEGABYTE,
    DiskFull,
    LeftRunning,
    LimitReached,
    ReplyChanged,
    RequestRefused,
    SandboxError,
)

A_COMMAND = "A command"
NOTHING_TO_RUN = "A run needs either a script or a command."
_NEEDS = {"typescript": "tsx, bun, deno, or node 22.6 or later", "pwsh": "PowerShell (pwsh)"}
_NO_SANDBOX = (
    "Scripts are refused because no sandbox works here ({causes}). The application can run them in containers, "
    "which needs docker or podman, in a sandbox service "
    "with SkillToolkit(..., runner=RemoteRunner(...)), or unconfined with runner=SubprocessRunner(). "
    "Under gVisor, which has no Landlock and cannot start bubblewrap, only the last two work: it keeps scripts from "
    "the machine, but not from this application's files and keys."
)
_LEFT_RUNNING = (
    "A background process was still running when this run finished, and was ended. "
    "To keep a server running, start it without & and with background=true, where the tool has that."
)
_NO_RESULT = (
    "The remote sandbox gave no result, so the run may have done part of its work. "
    "Its exit code was {exit_code}, and it said: {said}"
)
_FAILURES = {
    "no_host_lists": (
        "{runner} cannot hold a run to a list of hosts, so nothing was run. Tell the user that the "
        "application must use SandboxRunner, or else grant network=True and give keys with env=."
    ),
    "not_interactive": "This process takes no input while it runs.",
    "cancelled": "The run was cancelled.",
    "cannot_start": "The run could not start: {error}. Pass long or binary data in a file.",
    "no_program": "{what} needs {program}, which is not installed where scripts run.",
    "sees_other_sandboxes": (
        "The run would see every workspace in {folder}. Set workspace_root= to a folder of its own."
    ),
    "too_many_rules": "The run's folders hold over {limit} secret or guarded files, too many to confine it.",
    "container_failed": "The run's container failed. The engine said: {said}",
    "cannot_hide": "A container cannot hide {path} on a disk that opens it by other names too. Move it away.",
    "not_from_windows": "From Windows, a container gets no packages or programs. Start the application in WSL.",
    "remote_failed": "The remote sandbox failed: {error!r}",
    "remote_no_upload": "The remote sandbox did not take the run's files: {error}",
    "remote_no_python": "The remote sandbox needs Python 3.9 or later as python3. It said: {said}",
    "remote_no_result": _NO_RESULT,
    "remote_no_download": _NO_RESULT + " Then the download failed: {error!r}",
    "remote_no_program": "The run needs {detail}, which is not installed in the remote sandbox.",
    "remote_setup_failed": "Could not install packages in the remote sandbox: {detail}",
    "remote_no_installer": "Could not install packages in the remote sandbox: It has no {detail}.",
    "remote_too_large": "The run's files are over the limit set by RemoteRunner(max_transfer_mb=...).",
    "remote_path_leads_out": "The remote run returned {name!r}, which leads out of the workspace. No file was taken.",
}
_REFUSALS = {
    "not_listed": "The sandbox does not allow this run to reach {host}.",
    "private_address": (
        "{host} leads to a loopback or private address. To allow that, "
        "the application must list the address too, such as '127.0.0.1:8000', in granted(network=[...])."
    ),
    "too_many_connections": "A run may have only {limit} connections open at once.",
    "no_place": "This run and those beside it held too many connections, so some were refused. Open fewer at once.",
    "not_http": "The sandbox's proxy takes only valid HTTP/1.1 requests.",
    "no_login": "The sandbox's proxy needs the user and password in HTTPS_PROXY.",
    "not_a_url": "The sandbox's proxy takes only http and https URLs.",
    "nested_tunnel": "A tunnel cannot be opened inside a tunnel.",
    "not_a_host": "A request named something that is not a valid host.",
    "other_host": "A connection to {host} cannot ask for {other}.",
    "untrusted": "The certificate of {host} is not trusted: {problem}",
    "no_handshake": "{host} did not complete a TLS handshake.",
    "name_not_found": "Could not connect to {host}: its name was not found.",
    "no_connection": "Could not connect to {host}: {problem}.",
    "upstream_not_valid": "The application's {scheme}_PROXY or ALL_PROXY must be an http:// or https:// URL.",
    "upstream_silent": "The application's own proxy gave no answer for {host}.",
    "upstream_refused": "The application's own proxy answered {answer} for {host}.",
    "websocket": "WebSockets to {host} are refused, because it is granted a secret.",
    "secret_has_line_break": "A secret that holds a line break cannot be sent in a header.",
    "secret_in_plain_http": "{secret} is not sent to {host} in plain HTTP. Use https.",
    "no_valid_reply": "{host} gave no valid HTTP reply.",
    "unknown_encoding": "{host} replied in an encoding that cannot be checked for secrets.",
}


def failure(error: SandboxError, runner: str, script: str | None) -> str:
    """Say why `runner` could not run a script, or with None a command."""
    details = dict(error.details)
    if error.reason == "no_sandbox":
        causes = "; ".join(f"{name}: {problem}" for name, problem in details["problems"].items())
        return _NO_SANDBOX.format(causes=causes or f"there is none for {sys.platform}")
    details["said"] = details.get("said") or "(nothing)"
    return _FAILURES[error.reason].format(runner=runner, what=script or A_COMMAND, **details)


def refusal(event: RequestRefused) -> str:
    """Say why the proxy did not carry a request."""
    details = {**event.details, "host": event.details.get("host") or "the application's own proxy"}
    return _REFUSALS[event.cause].format(**details)


def limit_reached(event: LimitReached) -> str:
    """Say at which limit a run was stopped, and what helps."""
    if event.resource == "processes":
        return f"Stopped at the limit of {event.limit} processes. SandboxRunner(max_processes=...) raises it."
    if event.resource == "container_memory":
        return (
            f"Stopped because the application's container or machine ran out of memory. Its {event.limit // MEGABYTE} "
            "MB are shared with the application and other runs. Use fewer workers, or hold less data at once."
        )
    if event.resource == "memory":
        megabytes = event.limit // MEGABYTE
        return f"Stopped at the limit of {megabytes} MB of memory. SandboxRunner(max_memory_mb=...) raises it."
    return f"Stopped at the disk limit of {event.limit / MEGABYTE:,.0f} MB. Delete files that are not needed."


def note(event: LeftRunning | DiskFull | RequestRefused | ReplyChanged) -> str:
    """Say what happened that a run's output does not show."""
    if isinstance(event, LeftRunning):
        return _LEFT_RUNNING
    if isinstance(event, RequestRefused):
        return refusal(event)
    if isinstance(event, ReplyChanged):
        return (
            f"A reply from {event.host} held one of this run's secrets, which was replaced by its stand-in or by "
            "asterisks. What the run received differs there from what the server sent."
        )
    return (
        f"The workspace, HOME and /tmp have reached the disk limit of {event.limit / MEGABYTE:,.0f} MB, so a file "
        "may be cut short. Delete files before writing more."
    )


def failed_outside(error: OSError) -> str:
    return f"The run failed outside the script: {error}"


def no_script(path: Path) -> str:
    return f"The script {path} does not exist."


def no_folder(path: Path) -> str:
    return f"The folder {path} does not exist."


def unreadable(script: str, cause: str | None) -> str:
    return f"The script {script} cannot be read: {cause}."


def no_interpreter(what: str, language: str) -> str:
    return f"{what} needs {_NEEDS.get(language, language)}, which is not installed on this machine."


def not_a_program(script: str) -> str:
    return f"{script} has no known extension, #! line or run bit. Read it as a resource."


NO_LOCK_ELSEWHERE = "This skill's packages are locked, and a remote runner cannot install locked packages."


def differs_from_the_lock(skill_name: str, lock_name: str) -> str:
    """The error for a skill whose files are not those that the application locked."""
    return f"The skill {skill_name!r} differs from {lock_name}, so it is refused. Tell the user; do not try again."
