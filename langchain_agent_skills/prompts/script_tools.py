"""What a model and a script are told about the application's tools that scripts may call."""

from collections.abc import Iterable

from langchain_agent_skills.prompts.usage import one_line

NOT_CARRIED = (
    "This skill's scripts are granted tools, which this runner cannot bring to them, so nothing was run. Tell the user "
    "that the application must use SandboxRunner or SubprocessRunner, or pass on their `capabilities` if it wraps one."
)
BAD_CALL = "A call needs a tool's name, and its arguments as one JSON object."
NO_CLIENT = (
    "call-tool and skill_tools cannot be installed. Only a skill's own scripts have them, and only if the application "
    "gave it tools with granted(name, tools=[...])."
)
RUN_ENDED = "The run has ended."


def granted(names: Iterable[str]) -> str:
    """Tell the model of the grant, when the skill loads."""
    return (
        f"Its own scripts may call these tools of the application: {one_line(', '.join(names), 1000)}. "
        "Commands, and scripts that you write, may not."
    )


def not_granted(names: Iterable[str]) -> str:
    """Answer a call to any other tool."""
    return f"This skill was not granted that tool. It has: {', '.join(names)}."


def needs_a_person(name: str) -> str:
    """Answer a call that would have to pause."""
    return f"{name} needs a person's approval or answer, and a script cannot wait for one. The call was refused."


def is_the_toolkits(name: str) -> str:
    """Answer a call to one of the toolkit's own tools."""
    return f"{name} is for the model alone. A script cannot call it."


def returned_a_command(name: str) -> str:
    """Answer a call whose result is meant for the graph."""
    return f"{name} ran, but returned a Command for the graph. That was not applied, since a script made the call."


def arguments_too_large(limit: int) -> str:
    """Answer a call that is over the limit."""
    return f"The call is over the limit of {limit:,} bytes, so the tool was not called."


def result_too_large(name: str, limit: int) -> str:
    """Answer a call whose result is over the limit."""
    return f"{name} ran, but its result is over the limit of {limit:,} bytes. Ask it for less at a time."
