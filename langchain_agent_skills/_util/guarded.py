"""File names that are kept from a model: secrets, workspaces, and what the host would run unasked."""

import re
from itertools import pairwise
from pathlib import Path

WORKSPACE_SUFFIX = ".skill-workspace"
_SECRET = re.compile(
    r"(?!.*(?:example|sample|template))(?:.*\.env|\.env\..*|.*\.(?:tfstate|p12|pfx))"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|credentials\.json|secrets\.(?:toml|json|ya?ml)"
    r"|\.(?:envrc|netrc|npmrc|pypirc|git-credentials|pgpass|htpasswd|ssh|aws|gnupg|kube|docker)",
    re.IGNORECASE,
)
# Version control, editors, agents and shells run what these name as soon as the user opens or uses the folder.
_RUN_UNASKED = {
    *(".hg", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".gitmodules"),
    *(".vscode", ".idea", ".devcontainer", ".claude", ".cursor", ".codex", ".gemini", ".mcp.json"),
    *(".direnv", "mise.toml", ".mise.toml", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zprofile"),
    *(".gitconfig", ".ripgreprc", ".zshenv", ".zed", ".dir-locals.el", ".exrc", ".nvim.lua", ".vimrc"),
    *("lefthook.yaml", "lefthook-local.yml"),
}
# The rest of `.git` stays writable, so that a run can stage and commit.
_RUN_BY_GIT = {"hooks", "config", "config.worktree", "commondir", "modules", "worktrees"}
_WORKSPACES = (WORKSPACE_SUFFIX, ".skill-workspaces")
_PRIVATE_KEY = re.compile(rb'(?:^|"private_key": *")-----BEGIN [A-Z ]*PRIVATE KEY', re.M)
_KEY_STARTS_WITHIN = 8192


def is_secret(file_name: str) -> bool:
    """Whether a file or folder is named like one that holds credentials."""
    return _SECRET.fullmatch(file_name) is not None


def is_private(file_name: str) -> bool:
    """Whether a file or folder is the author's own and no part of the skill: secrets, or a desktop's litter."""
    return is_secret(file_name) or file_name == ".DS_Store"


def is_hidden(name: str) -> bool:
    """Tell whether the relative POSIX path `name` is a secret file or a workspace, or lies in one."""
    return any(is_private(part) or part.endswith(_WORKSPACES) for part in name.lower().split("/"))


def is_read_only(name: str) -> bool:
    """Tell whether the host would run what the relative POSIX path `name` holds, without being asked."""
    parts = name.lower().split("/")
    if not _RUN_UNASKED.isdisjoint(parts) or parts[-1].endswith(".code-workspace"):
        return True
    return any(part == ".git" and inner in _RUN_BY_GIT for part, inner in pairwise(parts))


def is_private_key(path: Path) -> bool:
    """Tell whether a file holds a private key, whatever its name."""
    with path.open("rb") as file:
        return _PRIVATE_KEY.search(file.read(_KEY_STARTS_WITHIN)) is not None
