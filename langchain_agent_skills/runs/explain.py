"""The hints of a run. Each comes from a fact that was recorded, whatever the exit code, and none from its output.

To add one, record the fact in the result, word it in `prompts/hints.py`, and add a line to `with_hints`.
"""

from contextlib import suppress
from dataclasses import replace

from langchain_agent_skills import prompts
from langchain_agent_skills.runs.authorise import can_ask
from langchain_agent_skills.skill import Grant, RunRequest, RunResult
from langchain_agent_skills.thread import Caller

_KILLED_FOR_A_LARGE_FILE = (-25, 128 + 25)  # SIGXFSZ, as Python and a shell report it
_KILLED = (-9, 128 + 9)
_LIMIT_FILE_SIZE = ("bubblewrap", "landlock", "seatbelt")


def with_hints(caller: Caller, request: RunRequest, result: RunResult) -> RunResult:
    """Return `result` with a hint for each fact, after any that the runner gave."""
    hints = [result.hint]
    if result.refused_hosts:
        hints.append(_about_hosts(caller, request, result.refused_hosts))
    if result.timed_out:
        hints.append(_about_time(caller, request))
    if result.exit_code in _KILLED_FOR_A_LARGE_FILE and result.backend in _LIMIT_FILE_SIZE:
        hints.append(prompts.hints.FILE_TOO_LARGE)
    # Not every machine records why, and a background process ends so when it is stopped.
    if result.exit_code in _KILLED and not result.hint and request.background is None:
        hints.append(prompts.hints.KILLED)
    return replace(result, hint=" ".join(filter(None, hints)) or None)


def _about_time(caller: Caller, request: RunRequest) -> str:
    runner = caller.config.runner  # the application's own may have neither limit
    seconds = request.timeout or getattr(runner, "timeout", None)
    most = getattr(runner, "max_timeout", None)
    if seconds and most and seconds >= most:
        return prompts.hints.at_longest_timeout(most)
    return prompts.hints.timed_out(seconds)


def _about_hosts(caller: Caller, request: RunRequest, hosts: tuple[str, ...]) -> str:
    if request.skill_name is None:
        names = [name for name, skill in caller.active.items() if _lists_any(skill.grant, hosts)]
        if names:
            return prompts.hints.name_the_skill(names)
    # Nobody can allow another host to a run that holds a key, since it could send the key there.
    may_ask = can_ask(caller.config) and not request.grant.holds_credential
    return prompts.hints.refused_hosts(request.skill_name, hosts, may_ask)


def _lists_any(grant: Grant, hosts: tuple[str, ...]) -> bool:
    with suppress(ValueError):  # a custom runner may report any text as a host
        return not grant.network and any(map(grant.allows_host, hosts))
    return False
