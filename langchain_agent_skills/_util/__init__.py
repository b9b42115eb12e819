"""Plumbing that knows nothing of skills."""

from langchain_agent_skills._util.bridge import call_maybe_async, has_sync_caller, run_sync
from langchain_agent_skills._util.cache import (
    cache_dir,
    can_write,
    existing_spare_folder,
    has_entries,
    is_noexec,
    spare_folder,
    writable_cache_dir,
)
from langchain_agent_skills._util.content import (
    IMAGE_FORMATS,
    PAGE_CHARACTERS,
    Content,
    folder_listing,
    read_bounded,
    sendable,
    shrink_image,
    sniff,
)
from langchain_agent_skills._util.guarded import (
    WORKSPACE_SUFFIX,
    is_hidden,
    is_private,
    is_private_key,
    is_read_only,
    is_secret,
)
from langchain_agent_skills._util.hosts import Host, is_address, is_listed, parse_entry, parse_host
from langchain_agent_skills._util.lazy import on_first_use
from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills._util.names import LONGEST_NAME, find_file, find_name, is_unsafe_on_windows, not_found
from langchain_agent_skills._util.progress import with_progress
from langchain_agent_skills._util.snapshot import load_snapshot, save_snapshot
from langchain_agent_skills._util.trees import make_removable, remove_tree

__all__ = [
    "IMAGE_FORMATS",
    "LONGEST_NAME",
    "LRU",
    "PAGE_CHARACTERS",
    "WORKSPACE_SUFFIX",
    "Content",
    "Host",
    "cache_dir",
    "call_maybe_async",
    "can_write",
    "existing_spare_folder",
    "find_file",
    "find_name",
    "folder_listing",
    "has_entries",
    "has_sync_caller",
    "is_address",
    "is_hidden",
    "is_listed",
    "is_noexec",
    "is_private",
    "is_private_key",
    "is_read_only",
    "is_secret",
    "is_unsafe_on_windows",
    "load_snapshot",
    "make_removable",
    "not_found",
    "on_first_use",
    "parse_entry",
    "parse_host",
    "read_bounded",
    "remove_tree",
    "run_sync",
    "save_snapshot",
    "sendable",
    "shrink_image",
    "sniff",
    "spare_folder",
    "with_progress",
    "writable_cache_dir",
]
