"""The names and folders of one workspace, in the storage and on this machine."""

import contextlib
import hashlib
import json
import os
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import WORKSPACE_SUFFIX, writable_cache_dir
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.workspace.defaults import warn_once_about
from langchain_agent_skills.workspace.storage import Storage, make_private_folder, storage_at
from langchain_agent_skills.workspace.tree import Tree

FORMAT = 3
# The suffix keeps each of these out of every skill.
RECORDS = f".records{WORKSPACE_SUFFIX}"
MACHINE = f".machine{WORKSPACE_SUFFIX}"
TENANTS = f".tenants{WORKSPACE_SUFFIX}"
HOMES = f".homes{WORKSPACE_SUFFIX}"
IDENTITY = "workspace.json"
UNMASKED = "unmasked"
"""The record of a workspace with files from before format 3, in which scripts may have left their keys."""
WORK, AROUND = "work", "around"
"""A version's names start with one of these: the working folder, or the folder of every HOME and `/tmp`."""
ENVIRONMENT = ".skill-env"
"""The folder of a HOME that `pip install` and `npm install -g` write to. It is stored, and not reported."""
CACHE = re.compile(
    rf"{AROUND}/(.*/)?(\.cache|\.npm|_cacache|__pycache__|node-compile-cache|Library/Caches"
    r"|pnpm-store-operation-locks-\d+"
    r"|\.rustup/settings\.toml"  # pip asks rustc for its version
    rf"|{re.escape(ENVIRONMENT)}/(pyvenv\.cfg|bin/python[\d.]*|.*/_skill_sets\.pth))(/|$)"
)
"""What programs can make again, which is neither reported nor stored."""
ATTACHMENTS = "attachments"
"""The folder of `/tmp` that has the files from messages, since a user's project must gain none."""
ATTACHMENTS_IN_A_PROJECT = ".skill-attachments"
"""Its name in a project's copy. Not every runner gives a run its own `/tmp`."""
_IGNORE_ALL = b"*\n"


def key_of(name: str, flag: bool = False) -> str:
    """Return a safe, readable folder name that no other `name` and `flag` have."""
    digest = hashlib.sha256(json.dumps([name, flag]).encode()).hexdigest()
    slug = re.sub(r"[^a-z0-9]+", "-", name[:24].lower()).strip("-")
    return f"{slug or 'thread'}-{digest[:24]}"


def tenant_prefix(tenant: str | None) -> str:
    """Return what all the names of a tenant start with."""
    return "" if tenant is None else f"{TENANTS}/{key_of(tenant)}/"


def local_root(root: Path | str) -> Path:
    """Return the real folder in which this machine has the files of `root`: itself, or a copy in the cache."""
    if isinstance(root, str):
        root = writable_cache_dir() / "workspaces" / hashlib.sha256(root.encode()).hexdigest()[:12]
    return Path(os.path.realpath(root))


def read_identity(storage: Storage, records: str) -> dict[str, Any] | None:
    """Return whose workspace the folder `records` is for, or None if it holds none."""
    try:
        identity: dict[str, Any] = json.loads(storage.read(f"{records}/{IDENTITY}") or b"")
    except ValueError:  # missing, or cut short by a full disk
        return None
    if identity["version"] > FORMAT:
        raise ConfigurationError("This workspace was saved by a newer langchain-agent-skills. Upgrade to open it.")
    return identity


@dataclass(frozen=True)
class WorkspacePaths:
    """Where one workspace is, whether or not it exists."""

    root: Path | str
    thread_id: str
    anonymous: bool = False
    tenant: str | None = None
    is_home: bool = False
    """True for the HOME that a skill keeps across conversations. `thread_id` then names the skill."""

    @property
    def is_remote(self) -> bool:
        """Whether this machine has only a copy."""
        return isinstance(self.root, str)

    @property
    def storage(self) -> Storage:
        """The storage of the whole root."""
        return storage_at(self.root)

    @cached_property
    def records(self) -> str:
        """The folder in the storage that has the workspace's identity, records and versions."""
        return f"{self._prefix}{RECORDS}/{key_of(self.thread_id, self.anonymous)}"

    @cached_property
    def work(self) -> Path:
        """The working folder on this machine."""
        return local_root(self.root) / f"{self._prefix}{key_of(self.thread_id, self.anonymous)}{WORKSPACE_SUFFIX}"

    @cached_property
    def machine(self) -> Path:
        """The folder with the rest of what this machine has: HOME, `/tmp`, the lock and the index."""
        return self.work.parent / MACHINE / key_of(self.thread_id, self.anonymous)

    @property
    def _prefix(self) -> str:
        return tenant_prefix(self.tenant) + (f"{HOMES}/" if self.is_home else "")

    def find(self) -> str | None:
        """Return the workspace's id, which is new each time that it is made, or None if it does not exist."""
        return (read_identity(self.storage, self.records) or {}).get("id")

    def upgrade(self) -> str | None:
        """Do as `find` does, and mark an older format as the current one, so that an older release refuses it."""
        identity = read_identity(self.storage, self.records)
        if identity and identity["version"] < FORMAT:
            self.storage.write(f"{self.records}/{UNMASKED}", b"")
        if identity is None or "id" not in identity:
            return None
        if identity["version"] < FORMAT:
            self.storage.write(f"{self.records}/{IDENTITY}", json.dumps(identity | {"version": FORMAT}).encode())
        return str(identity["id"])

    def create(self) -> str:
        """Make the workspace in the storage, or bring it to the current format, and return its id."""
        warn_once_about(self.root)
        if found := self.upgrade():
            return found
        if not self.is_remote:
            self._claim_root()
        # The id is settled first, so that workers which race to replace an older identity all write the same.
        self.storage.create(f"{self.records}/id", uuid.uuid4().hex.encode())
        settled = (self.storage.read(f"{self.records}/id") or b"").decode() or uuid.uuid4().hex
        whose = {"thread_id": self.thread_id, "anonymous": self.anonymous, "tenant": self.tenant}
        identity = json.dumps({"version": FORMAT, "id": settled, **whose})
        self.storage.write(f"{self.records}/{IDENTITY}", identity.encode())
        return settled

    def _claim_root(self) -> None:
        """Hide the root from git and from other users, unless it also holds the user's own files."""
        root = local_root(self.root)
        make_private_folder(root)
        with os.scandir(root) as entries:
            is_empty = next(entries, None) is None
        if is_empty:
            self.storage.write(".gitignore", _IGNORE_ALL)
        ours = [root / RECORDS, self.work]
        if self.storage.read(".gitignore") == _IGNORE_ALL:
            ours.append(root)
        for folder in ours:
            with contextlib.suppress(OSError):  # it is not made yet, or is a volume that belongs to another user
                folder.chmod(0o700)


def tree_of(paths: WorkspacePaths, area: str) -> Tree:
    """Return the local folder of `WORK` or `AROUND`."""
    return Tree(paths.work if area == WORK else paths.machine / AROUND)
