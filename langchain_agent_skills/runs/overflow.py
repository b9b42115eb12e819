"""Output that is too long to show or is no text, saved in the conversation's `/tmp` for the model to read."""

import asyncio
import re
import uuid
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import RunResult
from langchain_agent_skills.thread import Caller, workspace_of

_SAVED_NAME = re.compile(r"/tmp/output-[0-9a-f]{8}-std(?:out|err)\.(?:log|bin|png)")
_PNG = b"\x89PNG\r\n\x1a\n"


def save_output(result: RunResult, tmp: Path | None) -> dict[str, str]:
    """Write each such stream to the run's temporary folder, and return its name by stream. It blocks."""
    if tmp is None:
        return {}
    files = [(stream, "log", text.encode(errors="replace")) for stream, text in result.overflow.items()]
    files += [(stream, "png" if data.startswith(_PNG) else "bin", data) for stream, data in result.binary.items()]
    saved = {}
    for stream, suffix, data in files:
        name = f"output-{uuid.uuid4().hex[:8]}-{stream}.{suffix}"
        try:
            # Exclusive, so that it follows no link that the run left.
            with open(tmp / name, "xb") as file:
                file.write(data)
        except OSError:  # a full disk must not hide the rest of the result
            continue
        saved[stream] = f"/tmp/{name}"
    return saved


def is_saved_output(name: str) -> bool:
    """Tell whether `name` is one that `save_output` gives."""
    return _SAVED_NAME.fullmatch(name) is not None


async def read_saved_output(caller: Caller, name: str) -> str | bytes:
    """Return the text or the binary data that was saved under `name` in the caller's conversation."""
    try:
        data = await asyncio.to_thread(workspace_of(caller).read, name)
    except FileNotFoundError:
        raise SkillError(prompts.tools.no_saved_output(name)) from None
    return data.decode(errors="replace") if name.endswith(".log") else data
