"""What a person is asked by `request_permission`, and what the model is told of the answer."""

from collections.abc import Mapping, Sequence

from langchain_agent_skills.prompts.hints import granted
from langchain_agent_skills.prompts.report import visible
from langchain_agent_skills.skill import Skill

Lists = Mapping[str, Sequence[str]]
"""The `hosts`, `packages` and `npm` of a request."""

DESCRIPTION = (
    "Ask the user to let a skill's scripts and commands reach hosts, or have packages that are not well known. "
    "Ask once, for all that the job needs. The answer lasts for this conversation."
)
SKILL_NAME = "Leave it out only for commands that name no skill"
REASON = "Why, for the user to read"
HOSTS = 'As in ["api.example.com"]'
PACKAGES = "Python packages"
NPM = "npm packages"
PROGRAMS = "Programs from conda-forge"

NOTHING_ASKED = "Name at least one of hosts, packages, npm and programs."
NO_LIST_OF_HOSTS = (
    "Nothing was asked, because this runner cannot allow single hosts. If a run cannot connect, stop and tell the user "
    f"that the application can allow the whole network with {granted(None, 'network=True')}."
)
NO_CHECKPOINTER = (
    "No one can be asked, because the agent has no checkpointer to pause with. Stop and tell the user what is needed."
)
CHANGED_WHILE_WAITING = (
    "The request or the skill changed while waiting for the answer, so nothing was allowed. Ask again."
)
_LABELS = {"hosts": "Hosts", "packages": "Python packages", "npm": "npm packages", "programs": "Programs"}
_LONGEST_REASON = 500


def question(skill: Skill | None, digest: str | None, asked: Lists, reason: str, is_privileged: bool) -> str:
    """Return what the person is shown. Each part keeps to its own line, so the reason cannot pass for ours."""
    subject = "commands that name no skill"
    if skill:
        subject = f"the skill {skill.name!r} from {skill.origin or skill.path or 'the application'}"
    lines = [f"For this conversation, allow {subject} to use:", *_lines(asked)]
    if is_privileged and (asked["packages"] or asked["npm"] or asked.get("programs")):
        lines.append("Its scripts hold a secret or have the whole network, and these packages' code would too.")
    lines.append(f"The model's reason, in its own words: {reason[:_LONGEST_REASON]!r}")
    if digest:
        lines.append(f"Skill version: {digest}")
    return "\n".join(map(visible, lines))


def outcome(skill: Skill | None, allowed: Lists, refused: Lists, message: str | None) -> str:
    """Return the tool's answer."""
    lines = []
    if any(allowed.values()):
        users = (
            f"the scripts of {skill.name!r}, and commands with that skill_name"
            if skill
            else "commands with no skill_name"
        )
        lines += [f"Allowed from now on, for {users}:", *_lines(allowed)]
    if any(refused.values()):
        lines += [
            "Refused:",
            *_lines(refused),
            "Do not ask for these again. Do without them, or tell the user why you cannot.",
        ]
    if message:
        lines.append(f"The user said: {message}")
    return "\n".join(lines)


def not_valid(text: str, cause: object) -> str:
    """Return the error for something that is no host or package."""
    return f"Nothing was asked, because {text[:200]!r} is not valid: {cause}. Give hosts and packages by name."


def holds_a_credential(skill_name: str) -> str:
    """Return the line that says why a skill's scripts do not get an allowed host."""
    call = granted(skill_name, "network=[...]")
    return (
        "Its scripts hold a secret that they could send anywhere, so only commands can reach a host that is allowed "
        f"here. For the scripts, tell the user that the application must list the host in {call}."
    )


def _lines(lists: Lists) -> list[str]:
    shown = {kind: [text.partition(" --hash")[0] for text in texts] for kind, texts in lists.items()}
    return [f"  {_LABELS[kind]}: {', '.join(texts)}" for kind, texts in shown.items() if texts]
