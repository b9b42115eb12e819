"""What a model is told when a call fails."""

from langchain_agent_skills._util import sendable
from langchain_agent_skills.errors import AmbiguousNameError, ArgumentsError, FileTooLargeError


def failed(error: Exception) -> str:
    """Return the answer to a call that raised. It says "Error", because some providers drop a message's status."""
    parts = ["Error:", str(error)]
    if advice := _advice(error):
        parts.append(advice)
    return sendable(" ".join(parts))


def _advice(error: Exception) -> str | None:
    """Return what the model can do about `error`, where its message does not make that plain."""
    match error:
        case AmbiguousNameError():
            return "Give the whole name."
        case FileTooLargeError():
            return "Process it with a script."
        case ArgumentsError():
            return f"Usage: {error.usage}"
    return None
