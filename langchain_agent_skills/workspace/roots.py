"""All the workspaces under one root: listing them, and removing those of a tenant or those left idle."""

import time
import uuid
from pathlib import Path

from langchain_agent_skills._util import remove_tree
from langchain_agent_skills.skill import WORKSPACE_SUFFIX
from langchain_agent_skills.workspace import access
from langchain_agent_skills.workspace.mirror import WORK, tree_of
from langchain_agent_skills.workspace.place import (
    HOMES,
    IDENTITY,
    MACHINE,
    RECORDS,
    TENANTS,
    Place,
    local_root,
    read_identity,
    tenant_prefix,
)
from langchain_agent_skills.workspace.records import Records
from langchain_agent_skills.workspace.storage import storage_at

OWNER = "owner"
"""The record that names the user of LangGraph Server who first used a workspace that has no tenant."""
_LAST_REMOVAL = "last-removal"


def places_of(root: Path | str, tenant: str | None) -> list[Place]:
    """List one tenant's workspaces."""
    return _places_in(root, tenant_prefix(tenant))


def all_places(root: Path | str) -> list[Place]:
    """List the workspaces that have no tenant, then those of every tenant."""
    prefixes = ["", *(f"{TENANTS}/{key}/" for key in storage_at(root).names_in(TENANTS))]
    return [place for prefix in prefixes for place in _places_in(root, prefix)]


def owned_by(root: Path | str, user: str) -> list[Place]:
    """List the workspaces that have no tenant and belong to a user of LangGraph Server."""
    return [place for place in places_of(root, None) if Records(place).read(OWNER) == user]


def erase(root: Path | str, tenant: str) -> None:
    """Remove a tenant's workspaces and homes."""
    for place in (*places_of(root, tenant), *owned_by(root, tenant)):
        access.delete(place)
    storage_at(root).remove_folder(tenant_prefix(tenant).rstrip("/"))
    remove_tree(local_root(root) / tenant_prefix(tenant))
    _announce_removal(root)


def prune(root: Path | str, idle_seconds: float) -> list[Place]:
    """Remove the workspaces that have not been used for that long, and return them."""
    deadline, removed = time.time() - idle_seconds, []
    for place in all_places(root):
        if not _was_used_since(place, deadline):
            access.delete(place)
            removed.append(place)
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


def _places_in(root: Path | str, prefix: str) -> list[Place]:
    storage = storage_at(root)
    folder = prefix + RECORDS
    identities = storage.each(lambda key: read_identity(storage, f"{folder}/{key}"), storage.names_in(folder))
    return [Place(root, each["thread_id"], each["anonymous"], each.get("tenant")) for each in identities if each]


def _was_used_since(place: Place, deadline: float) -> bool:
    versions = f"versions-{place.find()}"
    latest = [f"{versions}/{name}" for name in place.storage.names_in(f"{place.records}/{versions}")[-1:]]
    if any(place.storage.modified(f"{place.records}/{name}") > deadline for name in (IDENTITY, access.USED, *latest)):
        return True
    # The application may have put files straight into the folder.
    found = {} if place.is_remote else tree_of(place, WORK).scan()
    return any(status.modified_ns > deadline * 1e9 for status in found.values())
