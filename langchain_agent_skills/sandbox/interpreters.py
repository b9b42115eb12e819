"""The interpreters on this machine, and their packages."""

import os
import re
import shutil
import site
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath

Interpreters = Mapping[str, tuple[str, ...]]
"""The start of a command line for each language that can be run."""

LANGUAGES = {
    ".py": "python",
    **dict.fromkeys((".js", ".mjs", ".cjs"), "node"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".sh", ".bash"), "bash"),
    ".ps1": "pwsh",
}


@cache
def find_interpreters() -> Interpreters:
    """Return the interpreters on this machine."""
    found: dict[str, tuple[str, ...]] = {"python": (os.path.abspath(sys.executable),)}
    for language, name, *options in (
        ("bash", "bash"),
        ("pwsh", "pwsh", "-NoProfile", "-NonInteractive", "-File"),
        ("pwsh", "powershell", "-NoProfile", "-NonInteractive", "-File"),
        ("typescript", "tsx"),
        ("typescript", "bun", "run"),
        ("typescript", "deno", "run", "--allow-all", "--quiet"),
    ):
        if language not in found and (path := shutil.which(name)):
            found[language] = (os.path.realpath(path), *options)
    if node := _find_node():
        path, version = node
        found["node"] = (path,)
        loader = Path(found.get("typescript", [path])[0]).with_name("loader.mjs")
        if version >= (20, 6) and loader.exists():  # tsx's own command needs a Unix socket, which a run may lack
            found["typescript"] = (path, "--import", str(loader))
        if version >= (22, 6):
            found.setdefault("typescript", (path, "--experimental-strip-types", "--no-warnings"))
    return found


def with_installed_tsx(interpreters: Interpreters) -> Interpreters:
    """Where nothing else runs TypeScript, let Node do it with the tsx package, which is installed when needed."""
    if "node" not in interpreters:
        return interpreters
    return {"typescript": (*interpreters["node"], "--import", "tsx"), **interpreters}


def _find_node() -> tuple[str, tuple[int, ...]] | None:
    # Node is asked where it is, because a version manager's shim does not work without the user's home.
    question = [shutil.which("node") or "node", "-p", "process.versions.node + ' ' + process.execPath"]
    try:
        answer = subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=30)
        version, path = os.fsdecode(answer.stdout).strip().split(" ", 1)
        return path, tuple(map(int, version.split(".")[:2]))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def language_of(script: Path, words: list[str]) -> str | None:
    """Return a script's language: by its extension, or else by the `words` of its `#!` line."""
    name = PurePosixPath(words[0]).name if words else ""
    if re.fullmatch(r"python[\d.]*", name) or (name == "uv" and "run" in words):
        name = "python"
    return LANGUAGES.get(script.suffix.lower()) or (name if name in LANGUAGES.values() else None)


@cache
def host_packages() -> tuple[str, ...]:
    """Return the host's package folders, when some come from a user site or PYTHONPATH that a run would not find."""
    folders = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    if set(folders) <= set(site.getsitepackages()):
        return ()
    return tuple(map(os.path.abspath, folders))


@cache
def node_modules() -> Path | None:
    """Return the folder of `npm install -g` packages."""
    folders = (Path(node).parent.parent / "lib/node_modules" for node in find_interpreters().get("node", ()))
    return next((folder for folder in (*folders, Path("/usr/local/lib/node_modules")) if folder.is_dir()), None)
