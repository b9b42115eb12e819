"""What a model reads about background processes."""

from collections.abc import Sequence

LONGEST_TIMEOUT = 3600
TIMEOUT = f"Seconds, at most {LONGEST_TIMEOUT}"
BACKGROUND = "Keep it running, as for a server"
MANAGE = "Get a background process's new output, send it a line of text, or stop it."

_WITHOUT = "Run it without background, with a timeout if it needs longer."
NOT_OFFERED = "This runner cannot keep a process in the background. Start it and use it within one command."
IS_A_FUNCTION = "This script is a function of the application, so it cannot run in the background."
IS_PRIVILEGED = (
    f"A script that holds a key, calls tools or has the whole network cannot run in the background. {_WITHOUT}"
)
BESIDE_OTHERS = (
    "An agent that runs beside others cannot start a background process. Start it and use it within one command."
)
NEEDS_TEXT = 'The action "input" needs text.'
INPUT_IS_CLOSED = "This process was started with stdin, so its input is closed."
RIGHTS_CHANGED = "This process has rights that you no longer have, so it takes no input. Stop it and start it again."
STOPPED = "The process was stopped."
ENDED = "The process has ended, and nothing of it runs in the background."


def running(process_id: str, ports: Sequence[int], timeout: float | None) -> str:
    """Return the note for a process that goes on."""
    note = f"It is running in the background, with the process_id {process_id} for manage_process."
    if ports:
        note += f" Later runs reach it at {', '.join(f'localhost:{port}' for port in ports)}."
    if timeout:
        note += f" It is stopped {timeout:g} seconds after its start."
    return note


def was_idle(seconds: float) -> str:
    """Return the note for a process that was stopped because nobody used its conversation."""
    return f"The process was stopped, because nothing was run here for {seconds / 60:g} minutes. Start it again."


def has_ended(process_id: str) -> str:
    """Return the error for input that nothing can read."""
    return f'The process {process_id} has ended, so the text was not sent. The action "output" says how it ended.'


def unknown(process_id: str, running_ids: Sequence[str]) -> str:
    """Return the error for a process that this worker does not have."""
    return (
        f"This conversation has no process {process_id[:40]!r} on this worker. It has ended, or it was started on "
        "another worker, where it cannot be reached from here. Start it again if you need it. "
        f"Running here: {', '.join(running_ids) or 'none'}."
    )


def too_many_here(running_ids: Sequence[str]) -> str:
    """Return the error for a conversation that is at its limit."""
    return (
        f"A conversation can have {len(running_ids)} background processes, so this one was not started. "
        f"Stop one with manage_process: {', '.join(running_ids)}."
    )


def too_many_in_all(limit: int) -> str:
    """Return the error for a worker that is at its limit."""
    return f"This worker is at its limit of {limit} background processes, so this one was not started. {_WITHOUT}"


def nothing_to_forward(thread_id: str) -> str:
    """Return the application's error for forwarding a port of a conversation that runs nothing."""
    return f"Thread {thread_id!r} has no background process on this worker."


def not_listening(port: int, listening: Sequence[int]) -> str:
    """Return the application's error for forwarding a port that is not open."""
    return f"No process of that thread listens on port {port}. Open ports: {', '.join(map(str, listening)) or 'none'}."
