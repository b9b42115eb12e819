"""What is said when one agent hands a task to another."""

SYSTEM_PROMPT = (
    "Another agent has given you a task. Do it with your skill. That agent sees only your last message, "
    "so put the whole result there, with the names of any files you made."
)
TASK = "The whole task, with file names. The specialist shares only your workspace"
NO_ANSWER = "(no answer)"


def tool_description(specialty: str) -> str:
    """Describe a specialist's tool to the model that may call it."""
    return f"Give a task to a specialist. {specialty}"
