"""The last step of a run: what the model, the approver and the application are told."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import sendable
from langchain_agent_skills.prompts.usage import script_call
from langchain_agent_skills.skill import Outcome, PendingRun, Run, RunResult, Usage, is_script

NO_CHECKPOINTER = (
    "This run needs approval, which needs a checkpointer to pause with. "
    "Pass `checkpointer=` when creating the agent, and a `thread_id` in its config."
)
ALREADY_STARTED = (
    "This run had started when its worker stopped. It may have done some or all of its work, "
    "so it was not started again. Check what it did, and call it again only if that is safe."
)
CHANGED_WHILE_WAITING = (
    "The call or the skill's files changed while waiting for approval, so nothing was run. Call it again."
)
NOT_APPROVED = "This run was not approved, so nothing was run."
# A resumed pause is compared with its question, so these two and `describe` cannot be reworded.
CODE_VERSION = "\nCode version: "
SHARED_VERSION = "\nShared files version: "

_NAMES_FOR_THE_MODEL = 40
# An artifact is saved again with every later checkpoint.
_NAMES_IN_THE_ARTIFACT = 500
_INTERNALS = re.compile(r"((?:^|/)(?:\.git|\.parcel-cache|node_modules|__pycache__|site-packages)/).*", re.DOTALL)
_CHANGE_LABELS = {
    "created": "Created in the workspace",
    "changed": "Changed in the workspace",
    "deleted": "Deleted from the workspace",
    "elsewhere": "Saved outside the working folder, and kept for this conversation",
    "removed_links": "Links removed, because they led out of the workspace",
}


def describe(pending: PendingRun) -> str:
    """Return what the person who approves is shown. Nothing in it can move a cursor or hide other text."""
    heading = f"Run the script {shlex.join([pending.script, *pending.args])}" if pending.script else "Run a command"
    if pending.skill:
        heading += f" with the skill {pending.skill.name!r}"
        if pending.skill.origin:
            heading += f" from {pending.skill.origin}"
    lines = [heading]
    if pending.command:
        lines.append(pending.command)
    if pending.cwd != "workspace":
        lines.append(f"cwd: {pending.cwd}")
    if pending.process_id:
        lines.append(f"It is running already, as the process {pending.process_id}, and is only sent this input.")
    elif pending.background:
        lines.append("It keeps running in the background.")
    if pending.stdin:
        lines.append(f"stdin: {pending.stdin}")
    return visible("\n".join(lines), allowed="\n\t")


def visible(text: str, allowed: str = "") -> str:
    """Spell out the characters that do not print, as in `\\x1b`, except those in `allowed`."""
    return "".join(each if each.isprintable() or each in allowed else ascii(each)[1:-1] for each in text)


def rejected(reason: str | None) -> str:
    """Return the error for a call that a person turned down."""
    return f"The user rejected this call, and nothing was run. {reason or 'Do not try it again unless they ask.'}"


def needs_an_answer(pending: PendingRun) -> str:
    """Return the error for a call from Python that needs approval, and came with no answer."""
    return (
        f"This run needs approval, so nothing was run: {describe(pending)}\n"
        "Pass `approve=True` if you have checked it, or a function of the PendingRun that asks a person."
    )


def script_failed(skill_name: str, script: str, report: str) -> str:
    """Return the error for a call from Python whose script had to succeed."""
    return f"{script} of the skill {skill_name!r} failed:\n{report}"


def edited(pending: PendingRun) -> str:
    """Return the line that precedes the result of a call that a person changed."""
    return f"The user edited this call to: {describe(pending)}\n"


def edited_to_another_tool(tool_name: str) -> str:
    """Return the error for an edit that tried to change the tool."""
    return f"The user's edit named another tool than {tool_name}, so nothing was run."


def out_of_order(earlier_tool: str) -> str:
    """Return the error for a call that could not wait for an earlier one."""
    return f"This call was not run, because the {earlier_tool} call before it had not finished. Send it again."


def verdict(result: RunResult) -> str:
    """Return `succeeded`, `failed` or `timed_out`, or for a background process `running` or `stopped`."""
    if result.is_running:
        return "running"
    if result.timed_out:
        return "timed_out"
    if result.exit_code is None:
        return "stopped"
    return "succeeded" if result.exit_code == 0 else "failed"


def outside_the_skill(written: str, skill_name: str, target: Path | None) -> str:
    """Return the error for a path that leads out of a skill. It is the same whether or not the file exists."""
    error = f"{written!r} is not a file of the skill {skill_name!r}. Use a path relative to its folder."
    if target is None:
        return error
    name, folder = (json.dumps(text, ensure_ascii=False) for text in (skill_name, str(target.parent)))
    grant = f"granted({name}, read=[{folder}])"
    return f"{error} If the instructions need it, tell the user that the application can allow it with {grant}."


def about_the_stage(withheld: Sequence[str], set_aside: Sequence[str]) -> list[str]:
    """Return the notes for a run that worked on a copy, without the workspace's code and settings."""
    notes = []
    if withheld:
        notes.append(
            "This script holds a credential or the whole network, so it gets code and settings files only as "
            f"arguments. It did not see: {_listed(sorted(withheld)[:10])}"
        )
    if set_aside:
        notes.append(f"It replaced files that it had not seen. The earlier ones are now: {_listed(set_aside)}")
    return notes


def about_the_layer(written: Sequence[str], restored: Sequence[str]) -> list[str]:
    """Return the notes on what runs wrote in a skill's folder."""
    notes = []
    if restored:
        notes.append(
            f"The skill's scripts run as published, so earlier changes to these were undone: {_listed(restored)}. "
            "Run a changed script with a command."
        )
    if written:
        notes.append(
            "What was written in the skill's folder lasts for this conversation. "
            f"Read it with read_skill_resource, as: {_listed(sorted(written))}"
        )
    return notes


def about_a_shared_script(run: Run) -> list[str]:
    """Return the note for a program that ran with less than its skill's own scripts get."""
    skill = run.pending.skill
    if not (run.is_shared_script and skill and (skill.grant.is_privileged or skill.grant.secret_functions)):
        return []
    return [
        "This program is outside the skill's folder. Only the skill's own scripts get real keys, tools or all hosts."
    ]


def text_of(run: Run, outcome: Outcome, is_plain: bool = False) -> str:
    """Return what the model reads about a run."""
    lines = [
        *_output_lines(outcome.result),
        *_note_lines(run.pending, outcome),
        *_hint_lines(run, outcome.result, is_plain),
        *_change_lines(outcome),
    ]
    return "\n".join(lines)


def _output_lines(result: RunResult) -> list[str]:
    lines = []
    if result.stdout.strip():
        lines.append(result.stdout.rstrip("\r\n"))
    if result.stderr.strip():
        lines.append(f"[stderr]\n{result.stderr.rstrip()}")
    if result.timed_out:
        lines.append("Error: timed out and was stopped. Any output above is partial.")
    elif result.exit_code:
        lines.append(f"Error: exit code {result.exit_code}")
    return lines or ["(no output)"]


def _note_lines(pending: PendingRun, outcome: Outcome) -> Iterator[str]:
    result = outcome.result
    tool = "read_workspace_file" if pending.command else "read_skill_resource"
    for stream, name in outcome.saved_output.items():
        if stream in result.binary:
            yield f"Note: {stream} is not text, so it was saved as {name}. If it is an image, {tool} shows it."
        else:
            yield f"Note: {stream} was cut. Page through it with {tool}, under the name {name}"
    # Loading told the model that the files under scripts/ are the skill's.
    taken = [name for name in result.from_skill if not ("scripts/" in name and is_script(name))]
    if taken:
        yield f"Note: not in the workspace, so the skill's own copy was used: {_listed(taken)}"
    if result.unseen:
        yield (
            f"Note: this run cannot see the user's files outside the workspace, such as {_listed(result.unseen[:5])}. "
            "The result says nothing about them. If they matter, ask the user to put them in the workspace, "
            "or to have the application allow them with granted(read=...) or project=."
        )
    for note in (*result.notes, *outcome.notes):
        yield f"Note: {note}"
    if result.refused_hosts:
        yield f"Refused, because this run may not reach them: {_listed(result.refused_hosts)}"


def _hint_lines(run: Run, result: RunResult, is_plain: bool) -> Iterator[str]:
    pending = run.pending
    if result.hint:
        yield f"Hint: {result.hint}"
        return  # it has a recorded cause, so advice on the call would mislead
    if result.exit_code in (0, None) or pending.skill is None or pending.script is None:
        return
    if run.usage and "--help" not in pending.args and _words_in(pending.args) < _fewest_words(run.usage, pending.args):
        yield f"Hint: {_right_call(pending.skill.name, pending.script, pending.args, run.usage, is_plain)}"
    elif result.from_skill or pending.cwd in ("skill", "script"):
        yield "Hint: Relative paths led into the skill. Give an output as $WORKSPACE/name."


def _words_in(args: Sequence[str]) -> int:
    """Count `--size=2` and `-s2` as two words, as a usage does."""
    joined = [word for word in args if re.match(r"--[^=]+=|-[^-].", word)]
    return len(args) + len(joined)


def _fewest_words(usage: Usage, args: Sequence[str]) -> int:
    """Return the length of the shortest call that the script accepts, with the subcommand that `args` name."""
    tried = [command for name, command in usage.commands.items() if name in args]
    lengths = [1 + _fewest_words(command, args) for command in tried or usage.commands.values()]
    return len(usage.required_words) + min(lengths, default=0)


def _right_call(skill_name: str, script: str, args: Sequence[str], usage: Usage, is_plain: bool) -> str:
    tried = {name: command for name, command in usage.commands.items() if name in args}
    call = script_call(skill_name, script, replace(usage, commands=tried or usage.commands), is_plain)
    if is_plain:
        return f"Arguments are missing. {call}"
    return f"Call it again like this, with a real value for each <...>: {call}"


def _change_lines(outcome: Outcome) -> Iterator[str]:
    for kind, label in _CHANGE_LABELS.items():
        if names := _without_internals(outcome.changes.get(kind, ())):
            yield f"{label}: {_listed(names)}"
    if outcome.overlapped and any(outcome.changes.values()):
        yield "(Another agent worked here at the same time, so some of these files may be its work.)"


def _without_internals(names: Sequence[str]) -> list[str]:
    """Let one name stand for everything inside a folder such as `node_modules`."""
    return list(dict.fromkeys(_INTERNALS.sub(r"\1…", name) for name in names))


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(visible(name) for name in names[:_NAMES_FOR_THE_MODEL])
    rest = len(names) - _NAMES_FOR_THE_MODEL
    return f"{shown} and {rest} more" if rest > 0 else shown


def artifact_of(pending: PendingRun, outcome: Outcome) -> dict[str, Any]:
    """Return what the application gets about a run, as plain data."""
    result = outcome.result
    artifact: dict[str, Any] = {
        "skill": pending.skill and pending.skill.name,
        "script": pending.script,
        "args": list(pending.args),
        "command": pending.command,
        "stdout": result.stdout,
        "stderr": result.stderr,
        "exit_code": result.exit_code,
        "timed_out": result.timed_out,
        "backend": result.backend,
        "hint": result.hint,
        "notes": [*result.notes, *outcome.notes],
        "refused_hosts": list(result.refused_hosts),
        "from_skill": list(result.from_skill),
        "unseen": list(result.unseen),
        "saved_output": dict(outcome.saved_output),
        "duration": round(outcome.seconds, 4),
        "held": [sendable(name) for name in outcome.held],
        "unlisted": 0,
    }
    for kind in _CHANGE_LABELS:
        names = outcome.changes.get(kind, ())
        kept = _most_wanted(names)
        artifact[kind] = [sendable(name) for name in kept]
        artifact["unlisted"] += len(names) - len(kept)
    if outcome.workspace:
        artifact |= {"workspace": str(outcome.workspace), "overlapped": outcome.overlapped}
    return artifact | dict(outcome.artifact)


def outputs_among(names: Sequence[str]) -> tuple[Sequence[str], int]:
    """Return the files that count as a call's outputs, and how many more there are than an artifact can list."""
    outputs = []
    for name in names:
        is_a_programs_own = name.startswith(("~/", "/tmp/")) and "/." in name
        if not is_a_programs_own and not _INTERNALS.search(name) and sendable(name) == name:
            outputs.append(name)
    listed = _most_wanted(outputs)
    return listed, len(outputs) - len(listed)


def _most_wanted(names: Sequence[str]) -> Sequence[str]:
    """Return all of `names` if they are few. Otherwise leave out the internals first, then the deepest."""
    if len(names) <= _NAMES_IN_THE_ARTIFACT:
        return names
    outputs = [name for name in names if not _INTERNALS.search(name)]
    return sorted(sorted(outputs, key=lambda name: name.count("/"))[:_NAMES_IN_THE_ARTIFACT])
