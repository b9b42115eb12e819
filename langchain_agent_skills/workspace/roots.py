"""All the workspaces under one root: listing them, and removing those of a tenant or those left idle."""

import time
import uuid
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills._util import WORKSPACE_SUFFIX, remove_tree
from langchain_agent_skills.workspace import access
from langchain_agent_skills.workspace.paths import (
    HOMES,
    IDENTITY,
    MACHINE,
    RECORDS,
    TENANTS,
    WORK,
    WorkspacePaths,
    local_root,
    read_identity,
    tenant_prefix,
    tree_of,
)
from langchain_agent_skills.workspace.records import OWNER, Records
from langchain_agent_skills.workspace.storage import storage_at

_LAST_REMOVAL = "last-removal"


class WorkspaceKey(NamedTuple):
    """What tells one workspace under a root from the others."""

    thread_id: str
    tenant: str | None
    anonymous: bool


def list_workspaces(root: Path | str, tenant: str | None) -> list[WorkspaceKey]:
    """List one tenant's workspaces, or with None all that there are."""
    drop_removed_copies(root)
    found = _all_workspaces(root) if tenant is None else _workspaces_of(root, tenant)
    return [_key_of(paths) for paths in found]


def erase_tenant(root: Path | str, tenant: str) -> None:
    """Remove a tenant's workspaces and homes."""
    for paths in _workspaces_of(root, tenant):
        access.delete(paths)
    storage_at(root).remove_folder(tenant_prefix(tenant).rstrip("/"))
    remove_tree(local_root(root) / tenant_prefix(tenant))
    _announce_removal(root)


def prune_workspaces(root: Path | str, idle_seconds: float) -> list[WorkspaceKey]:
    """Remove the workspaces that have not been used for that long, and return them."""
    deadline = time.time() - idle_seconds
    removed = []
    for paths in _all_workspaces(root):
        if not _was_used_since(paths, deadline):
            access.delete(paths)
            removed.append(_key_of(paths))
    _announce_removal(root)
    return removed


def drop_removed_copies(root: Path | str) -> None:
    """Remove this machine's copies of workspaces that are gone, if any worker has erased or pruned since."""
    if isinstance(root, Path):
        return
    storage, folder = storage_at(root), local_root(root)
    removal, seen = storage.read(_LAST_REMOVAL), folder / _LAST_REMOVAL
    if removal is None or not folder.is_dir() or (seen.exists() and seen.read_bytes() == removal):
        return

    def drop_if_removed(machine: Path) -> None:
        base, copy_id = machine.parent.parent, access.id_of_copy(machine)
        identity = read_identity(storage, (base.relative_to(folder) / RECORDS / machine.name).as_posix())
        if identity is None or copy_id not in (None, identity["id"]):
            remove_tree(base / f"{machine.name}{WORKSPACE_SUFFIX}")
            remove_tree(machine)

    # Copies are listed first, because a tenant is in the storage before it has one.
    copied, stored = list(folder.glob(f"{TENANTS}/*")), set(storage.names_in(TENANTS))
    for erased in (copy for copy in copied if copy.name not in stored):
        remove_tree(erased)
    bases = [folder, *copied]
    patterns = (f"{MACHINE}/*", f"{HOMES}/{MACHINE}/*")
    storage.each(drop_if_removed, [copy for base in bases for pattern in patterns for copy in base.glob(pattern)])
    seen.write_bytes(removal)


def _announce_removal(root: Path | str) -> None:
    if isinstance(root, str):
        storage_at(root).write(_LAST_REMOVAL, uuid.uuid4().hex.encode())
        drop_removed_copies(root)


def _key_of(paths: WorkspacePaths) -> WorkspaceKey:
    return WorkspaceKey(paths.thread_id, paths.tenant, paths.anonymous)


def _all_workspaces(root: Path | str) -> list[WorkspacePaths]:
    """List the workspaces that have no tenant, then those of every tenant."""
    found = _workspaces_in(root, "")
    for key in storage_at(root).names_in(TENANTS):
        found += _workspaces_in(root, f"{TENANTS}/{key}/")
    return found


def _workspaces_of(root: Path | str, tenant: str) -> list[WorkspacePaths]:
    """List a tenant's workspaces, then those that have no tenant and belong to the server's user of that name."""
    owned = [paths for paths in _workspaces_in(root, "") if Records(paths).read(OWNER) == tenant]
    return _workspaces_in(root, tenant_prefix(tenant)) + owned


def _workspaces_in(root: Path | str, prefix: str) -> list[WorkspacePaths]:
    storage = storage_at(root)
    folder = prefix + RECORDS
    identities = storage.each(lambda key: read_identity(storage, f"{folder}/{key}"), storage.names_in(folder))
    return [
        WorkspacePaths(root, each["thread_id"], each["anonymous"], each.get("tenant")) for each in identities if each
    ]


def _was_used_since(paths: WorkspacePaths, deadline: float) -> bool:
    versions = f"versions-{paths.find()}"
    latest = [f"{versions}/{name}" for name in paths.storage.names_in(f"{paths.records}/{versions}")[-1:]]
    if any(paths.storage.modified(f"{paths.records}/{name}") > deadline for name in (IDENTITY, access.USED, *latest)):
        return True
    # The application may have put files straight into the folder.
    found = {} if paths.is_remote else tree_of(paths, WORK).scan()
    return any(status.modified_ns > deadline * 1e9 for status in found.values())
