"""Copying a folder of the application's into a workspace, so that a clean repository arrives clean."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from langchain_agent_skills.skill.files import WORKSPACE_SUFFIX
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.tree import EMPTY_FOLDER, Status, Tree


def contents_of(folder: Tree) -> dict[str, Status]:
    """Return what is copied: not the links that lead out, nor the workspaces when the folder holds them."""
    found = folder.scan(lambda name: name.endswith(WORKSPACE_SUFFIX), strict=True)
    for link in outward_links(folder, found):
        del found[link]
    return found or {".": EMPTY_FOLDER}


def copy_into(target: Tree, prefix: str, source: Tree, contents: Mapping[str, Status]) -> list[str]:
    """Copy `contents` of `source` to below `prefix`, with their run bits. Return the new names."""
    copied = []
    for name, status in contents.items():
        new_name = "/".join(part for part in (prefix, name) if part != ".") or "."
        if stat.S_ISDIR(status.mode):
            target.make_folder(new_name)
        elif os.path.isabs(status.target):
            target.link(new_name, os.path.relpath(status.target, Path(source.root, name).parent))
        elif status.target:
            target.link(new_name, status.target)
        elif stat.S_ISREG(status.mode):
            with source.open(name) as content:
                target.write(new_name, content, status.mode | 0o600)
        copied.append(new_name)
    return [name for name in copied if name != "."]
