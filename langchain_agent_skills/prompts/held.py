"""What a model is told about the changes that the gate held back."""

from collections.abc import Mapping, Sequence

from langchain_agent_skills.prompts.report import visible

_NAMES_SHOWN = 40
_REASONS = {
    "changed_meanwhile": "someone else changed them meanwhile",
    "not_given": "they would replace something that this run did not see",
    "link_out": "they are links that lead out of the folder",
    "database_in_use": "another program is using the database",
    "failed": "they could not be written",
    "holds_key": "they hold the script's key",
    "masked": "they hold the script's key, and copies with [secret] in its place were saved instead",
    "runs_unasked": "the user's programs act on them unasked",
    "imported": "the application would import them",
    "skill": "the application would take them for its own skills",
    "secret": "they are secrets or the application's own files",
    "ignored": "git ignores them",
    "uncovers": "they could uncover files that git ignores",
    "link": "they are links that do not lead to one of the project's files",
}


def notes(reasons: Mapping[str, str]) -> list[str]:
    """Return a note for each reason, given the reason for each name."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return [
        f"The changes to these were held back, because {_REASONS[reason]}: {_listed(names)}. "
        "Tell the user, who can accept them."
        for reason, names in by_reason.items()
    ]


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(visible, names[:_NAMES_SHOWN]))
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown
