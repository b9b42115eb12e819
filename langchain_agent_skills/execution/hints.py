"""Advice for a failed run, drawn from its output alone so that it reveals nothing about the host."""

import json
import re
import sys
from pathlib import PurePosixPath

from langchain_agent_skills.execution.request import RunRequest, RunResult

DISTRIBUTIONS = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "pptx": "python-pptx",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_NETWORK = re.compile(
    r"name resolution|name or service not known|nodename nor servname|network is unreachable|connection refused"
    r"|could not resolve|failed to connect|urlopen error|NewConnectionError|ConnectError|EAI_AGAIN|\bENOTFOUND"
    r"|ENETUNREACH|ECONNREFUSED|connect EPERM|socket\.py.*\n(?:.*\n){1,2}PermissionError",
    re.IGNORECASE,
)
_DENIED = re.compile(r"permission denied|not permitted|no such file|read-only file system", re.IGNORECASE)
_PATH = re.compile(r"(?<=['‘])/[^'’]+|(?<=\")/[^\"]+|(?<!\S)/[^\s:,]+")
_SECRET_NAME = re.compile(r"(?<=KeyError: ')[A-Z][A-Z0-9_]+(?=')|\b[A-Z][A-Z0-9_]*_(?:KEY|TOKEN|SECRET|PASSWORD)\b")


def failure_hint(request: RunRequest, result: RunResult) -> str | None:
    """Explain a failure that can happen under any runner."""
    if result.exit_code in (0, None):
        return None
    text = _ending(result)
    if missing := re.search(r"No module named '?(\w+)(?![\w.])", text):
        module = missing[1]
        if module not in sys.stdlib_module_names:
            call = _granted(request, f'packages=["{DISTRIBUTIONS.get(module, module)}"]')
            check = "" if module in DISTRIBUTIONS else ", after checking that this is the name of its package"
            return f"The module {module} is not installed. The application can supply it with {call}{check}."
    if "EOFError" in text and request.stdin is None:
        return "The script asked for input. Give its answers as stdin, one on each line."
    if names := [name for name in _SECRET_NAME.findall(text) if name not in request.grant.env]:
        return _for_scripts(request, f"The variable {names[-1]} is not set.", f'env={{"{names[-1]}": ...}}')
    return None


def denial_hint(request: RunRequest, result: RunResult) -> str | None:
    """Explain a failure that the sandbox probably caused."""
    if result.exit_code == 0:
        return None
    text = _ending(result)
    if re.search(r"\b(?:pip3?|uv pip) install\b", request.command or ""):
        return f"A command cannot install packages. The application can, with {_granted(request, 'packages=[...]')}."
    if not request.grant.network and _NETWORK.search(text):
        return _for_scripts(request, "The sandbox has no network.", "network=True")
    if re.search(r"MemoryError|Cannot allocate memory|out of memory", text):
        return "The run reached its memory limit. SandboxRunner(max_memory_mb=...) raises it."
    if re.search(r"File too large|File size limit exceeded|EFBIG", text):
        return "A file reached the size limit. SandboxRunner(max_file_mb=...) raises it."
    for line in filter(_DENIED.search, reversed(text.splitlines())):
        for path in map(PurePosixPath, _PATH.findall(line)[-1:]):
            in_skill = request.skill_dir and path.is_relative_to(request.skill_dir)
            if "read-only" in line.lower() or (in_skill and "no such" not in line.lower()):
                return (
                    "Only the workspace and $TMPDIR can be written. Send the output there. If the script can only "
                    'write beside itself, run a copy with a command that has its skill_name: cp -r "$SKILL_DIR" copy'
                )
            if not in_skill and not path.is_relative_to(request.workspace):
                call = _granted(request, f"read=[{json.dumps(str(path), ensure_ascii=False)}]")
                return (
                    f"{path} may be outside the sandbox. Use the workspace, or $TMPDIR for files that one run needs. "
                    f"The application can allow reading it with {call}."
                )
    return None


def _ending(result: RunResult) -> str:
    return result.stdout[-2000:] + "\n" + result.stderr[-4000:]


def _granted(request: RunRequest, right: str) -> str:
    return f"source.granted({json.dumps(request.skill_name or '<skill>', ensure_ascii=False)}, {right})"


def _for_scripts(request: RunRequest, cause: str, right: str) -> str:
    if request.command is not None:
        return f"{cause} Commands never get secrets or network. Bundled scripts do, with {_granted(request, right)}."
    return f"{cause} The application can allow it with {_granted(request, right)}."
