"""What is said when one agent hands a task to another."""

from langchain_agent_skills.prompts.usage import one_line

SYSTEM_PROMPT = (
    "Another agent has given you a task. Do it, with your skill if one is loaded. "
    "That agent sees only your last message, so put the whole result there, with the names of any files you made."
)
TASK = "The whole task, with file names. The specialist shares only your workspace"
NO_ANSWER = "(no answer)"
DELEGATE = (
    "Give a task to a sub-agent, and get its result. Use it where a skill asks for a sub-agent, or for the Task or "
    "Agent tool. It has your skills and files, but not this conversation. Calls in one reply run side by side."
)
WHOLE_TASK = "The whole task, with file names and what to report"
SKILL_NAME = "A skill that it starts with"
NO_TASK = "The task is empty. Say what the sub-agent is to do."
TOO_DEEP = "You are a sub-agent at the limit of depth, and cannot start another. Do this task yourself."


def tool_description(specialty: str) -> str:
    """Describe a specialist's tool to the model that may call it."""
    return f"Give a task to a specialist. {specialty}"


def too_many(limit: int) -> str:
    """Refuse one more sub-agent."""
    return (
        f"The limit of {limit} sub-agents for one request is reached. Do the rest yourself, or tell the user what is "
        "left: their next message allows more."
    )


def forked(skill_name: str, result: str) -> str:
    """Answer `load_skill` with a result, where the model expects instructions."""
    return f"A sub-agent has applied the skill {one_line(skill_name)} to the request. Its result:\n{result}"


def failed(error: Exception) -> str:
    """Say that a sub-agent raised. Only the error's type is named, because a provider's message may hold a key."""
    return (
        f"Error: the sub-agent stopped with {type(error).__name__} before it finished. Files that it made are kept. "
        "Try once more, do the task yourself, or tell the user."
    )
