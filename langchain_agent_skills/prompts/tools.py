"""The descriptions of the tools and of their parameters, and the errors for a call that cannot be followed."""

from collections.abc import Iterable

LOAD = "Get a skill's instructions. Call this before you use the skill."

READ = "Read a skill's resource or script source."
OFFSET = "To read on after a cut"
EMPTY_FOLDER = "(empty folder)"

SEARCH = "Find the skills that fit a task, best first."
QUERY = "The task, in a few specific words"

RUN_SCRIPT = "Run a skill's script, with no shell, in the workspace: this conversation's folder, with the user's files."
ARGS = 'One item per argument, as in ["in.txt", "--size", "2"]'
CWD = 'Where to start: "workspace" (default), a folder in it, "skill" or "script"'

RUN_COMMAND = (
    "Run a bash command in the workspace, such as a program you wrote. Each starts afresh there. Files in it, "
    "in ~ and in /tmp last. pip install and npm install work, but by default there is no other network. "
    "Batched calls run in order."
)
COMMANDS_SKILL = "Gives it that skill's hosts, keys, packages and $SKILL_DIR"
NOT_STARTED = "The script was not started."
NUL_IN_AN_ARGUMENT = "An argument cannot hold a NUL character. Pass such data in a file."


def wrong_parameters(tool_name: str, faults: str, parameters: Iterable[str]) -> str:
    """Return the error for a call that does not fit the tool's schema."""
    return f"{faults}. {tool_name} takes: {', '.join(parameters)}."


def arrived_decoded(parameter: str) -> str:
    """Follow the fault of a text that came as an object or an array, which is how Ollama's client passes on JSON."""
    return (
        f" {parameter} arrived as an object or an array, so its exact text is not known. Send a string that is not "
        "JSON by itself, as by taking in the text around it. To save JSON, write a whole file whose name ends in .json."
    )


def unreadable_arguments(cause: Exception) -> str:
    """Return the fault of a list that was sent as text and cannot be split. It follows the parameter's name."""
    return f"it is cut short or wrongly quoted ({cause}). Send an array of strings"


def name_too_long(length: int, longest: int) -> str:
    """Return the error for a name that no file can have."""
    return f"A file's name has at most {longest:,} characters, and this has {length:,}."


def script_of(skill_name: str) -> str:
    """Return what was looked for, in the error for an unknown script."""
    return f"script of {skill_name!r}"


def resource_of(skill_name: str) -> str:
    """Return what was looked for, in the error for an unknown resource."""
    return f"resource of {skill_name!r}"


def not_a_script(written: str, skill_name: str) -> str:
    """Return the error for running a file that the skill may only read."""
    return f"{written!r} is not a script of {skill_name!r}. It can be read, but not run."


def reads_no_stdin(script: str, usage: str) -> str:
    """Return the error for giving stdin to a code script."""
    return f"{script} reads no stdin. Usage: {usage}"


URL_LEFT_OUT = "[a URL, left out]"


def function_raised(name: str, error: BaseException, text: str) -> str:
    """Return the error for a code skill's function that failed."""
    return f"{name} raised {type(error).__name__}: {text}"


def request_failed(error: BaseException, status: int | None) -> str:
    """Return what stands for the text of an HTTP client's error."""
    outcome = f"status {status}" if status else type(error).__name__
    return f"An HTTP request failed with {outcome}. The application's log has the details."


def no_saved_output(name: str) -> str:
    """Return the error for paging through output that is not there."""
    return f"No output was saved as {name} in this conversation."
