"""What is kept from a model that works in the user's own folder. The sandbox and the file tools share these rules."""

from itertools import pairwise

from langchain_agent_skills.skill.files import WORKSPACE_SUFFIX, is_private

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


def is_hidden(name: str) -> bool:
    """Tell whether the relative POSIX path `name` is a secret file or a workspace, or lies in one."""
    return any(is_private(part) or part.endswith(_WORKSPACES) for part in name.lower().split("/"))


def is_read_only(name: str) -> bool:
    """Tell whether the host would run what the relative POSIX path `name` holds, without being asked."""
    parts = name.lower().split("/")
    if not _RUN_UNASKED.isdisjoint(parts) or parts[-1].endswith(".code-workspace"):
        return True
    return any(part == ".git" and inner in _RUN_BY_GIT for part, inner in pairwise(parts))
