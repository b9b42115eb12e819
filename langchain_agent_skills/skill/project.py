"""What is kept from a model that works in the user's own folder. The sandbox and the file tools share these rules."""

import os
from pathlib import Path

from langchain_agent_skills.skill.files import WORKSPACE_SUFFIX, is_private

# Version control, editors, agents and shells run what these name as soon as the user opens or uses the folder.
_RUN_UNASKED = {
    *(".hg", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".gitmodules"),
    *(".vscode", ".idea", ".devcontainer", ".claude", ".cursor", ".codex", ".gemini", ".mcp.json"),
    *(".direnv", "mise.toml", ".mise.toml", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zprofile"),
    *(".gitconfig", ".ripgreprc"),
}
# The rest of `.git` stays writable, so that a run can stage and commit.
_RUN_BY_GIT = {"hooks", "config", "config.worktree", "commondir", "modules", "worktrees"}
_NOT_ENTERED = {"node_modules", "__pycache__", "site-packages"}


def is_hidden(name: str) -> bool:
    """Tell whether the relative POSIX path `name` is a secret file or a workspace, or lies in one."""
    return any(is_private(part) or part.endswith(WORKSPACE_SUFFIX) for part in name.lower().split("/"))


def is_read_only(name: str) -> bool:
    """Tell whether the host would run what the relative POSIX path `name` holds, without being asked."""
    parts = name.lower().split("/")
    if not _RUN_UNASKED.isdisjoint(parts):
        return True
    return any(part == ".git" and inner in _RUN_BY_GIT for part, inner in zip(parts, parts[1:], strict=False))  # noqa: RUF007


def guarded_paths(project: Path) -> tuple[list[str], list[str]]:
    """Return the real paths in `project` that are hidden, and those that are read-only. Both exist."""
    root = os.path.realpath(project)
    hidden, read_only, pending = [], [], [""]
    while pending:
        prefix = pending.pop()
        for entry in _entries(os.path.join(root, prefix)):
            name = prefix + entry.name
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_hidden(entry.name):
                hidden.append(os.path.realpath(entry))
            elif is_read_only(name) or (entry.name == ".git" and not is_folder):  # such a file points to the hooks
                read_only.append(os.path.realpath(entry))
                if is_folder:  # a hook is often a link to a script elsewhere in the project
                    read_only += [os.path.realpath(inner) for inner in _entries(entry.path) if inner.is_symlink()]
            elif is_folder and entry.name not in _NOT_ENTERED and not prefix.endswith(".git/"):
                pending.append(f"{name}/")

    def inside(paths: list[str]) -> list[str]:
        return [path for path in paths if path.startswith(root + os.sep) and os.path.exists(path)]

    return inside(hidden), inside(read_only)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
