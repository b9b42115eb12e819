"""Running the user's own `git` in a scratch repository, for no longer than this process lives."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched.transfer import Report

# Inside a git hook, these would turn our commands on the user's own repository.
_REPOSITORY_VARIABLE = re.compile(r"GIT_(?:\w*DIR|WORK_TREE|\w+_FILE|\w*OBJECT_\w+|NAMESPACE|QUARANTINE_PATH)")
_REPORT_SECONDS = 0.2
# Runs its arguments, and kills them with all their helpers as soon as its standard input ends.
# git has no timeout of its own and is in its own session, so without this a stalled fetch outlives a killed worker.
_GUARD = """
exec 3<&0
{ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &
"$@" </dev/null 3<&-
status=$?
{ kill -s KILL $! && wait $!; } 2>/dev/null
exit $status
"""
_lifeline: list[int] = []
_lifeline_lock = threading.Lock()


def run_git(staging: Path, report: Report, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Run git on the repository `staging/git`, and return its output. It never prompts.

    Args:
        staging: The working folder.
        report: Told how much has been written so far. If it raises, git is killed.
        arguments: What follows `git`. Every user of the machine can see these.
        variables: More environment variables.

    Raises:
        SourceError: git failed, or is not installed.
    """
    with _start(staging, arguments, variables or {}) as process:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=_REPORT_SECONDS)
                    break
                report(_bytes_written(staging), None)
        except BaseException:
            if sys.platform != "win32":
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            raise
    if process.returncode:
        raise SourceError(errors.strip() or f"git ended with status {process.returncode}.")
    return output


def _start(staging: Path, arguments: Sequence[str], variables: Mapping[str, str]) -> "subprocess.Popen[str]":
    git = shutil.which("git")
    if git is None:
        raise SourceError("git is not installed. Install it, or use the URL of the repository's zip file.")
    command = [git, "--literal-pathspecs", *arguments]
    stdin = subprocess.DEVNULL
    if sys.platform != "win32":
        command = ["/bin/sh", "-c", _GUARD, "guard", *command]
        stdin = _pipe_that_ends_with_this_process()
    environment = {name: value for name, value in os.environ.items() if not _REPOSITORY_VARIABLE.fullmatch(name)}
    # LANGUAGE keeps the messages in English, because some of them are acted on.
    environment |= {"GIT_DIR": str(staging / "git"), "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en", **variables}
    return subprocess.Popen(
        command,
        cwd=staging,
        env=environment,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # with no terminal, ssh fails where it would wait for a password
    )


def _pipe_that_ends_with_this_process() -> int:
    """Return the reading end of a pipe that is never written to. The system closes it however this process dies."""
    with _lifeline_lock:
        if not _lifeline:
            _lifeline.extend(os.pipe())
        return _lifeline[0]


def _close_parents_lifeline() -> None:
    while _lifeline:
        os.close(_lifeline.pop())


def _bytes_written(staging: Path) -> int:
    """Return the size of the download, or of the tar file made from it if that is larger."""
    with contextlib.suppress(OSError):  # git renames files as it goes
        downloaded = sum(file.stat().st_size for file in (staging / "git").rglob("*") if file.is_file())
        return max([downloaded, *(file.stat().st_size for file in staging.glob("*.tar"))])
    return 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parents_lifeline)
