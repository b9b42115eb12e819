"""Skills that are fetched whole into the cache: archives, repositories and single files.

`RemoteSource` decides when an origin is asked, `unpack` writes its files within limits, and `VersionCache` keeps each
version. Servers and stores use those three too.
"""

from langchain_agent_skills.sources.fetched.archive import ArchiveSource, is_archive
from langchain_agent_skills.sources.fetched.git import GitSource, RefAndPath, RepositorySource
from langchain_agent_skills.sources.fetched.remote import RemoteSource, import_extra
from langchain_agent_skills.sources.fetched.skill_file import RepositoryFileSource, SkillFileSource
from langchain_agent_skills.sources.fetched.transfer import Download, download
from langchain_agent_skills.sources.fetched.tree import TreeSource, omissions, successor
from langchain_agent_skills.sources.fetched.unpacking import (
    BAD_LINK,
    MAX_BYTES,
    MAX_FILES,
    check_limits,
    safe_parts,
    unpack,
    write_file,
)
from langchain_agent_skills.sources.fetched.version_cache import VersionCache, fingerprint, remove_caches

__all__ = [
    "BAD_LINK",
    "MAX_BYTES",
    "MAX_FILES",
    "ArchiveSource",
    "Download",
    "GitSource",
    "RefAndPath",
    "RemoteSource",
    "RepositoryFileSource",
    "RepositorySource",
    "SkillFileSource",
    "TreeSource",
    "VersionCache",
    "check_limits",
    "download",
    "fingerprint",
    "import_extra",
    "is_archive",
    "omissions",
    "remove_caches",
    "safe_parts",
    "successor",
    "unpack",
    "write_file",
]
