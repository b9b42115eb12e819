"""Skills that are fetched whole into the cache: archives, repositories and single files."""

from langchain_agent_skills.sources.fetched.archive import ArchiveSource, is_archive
from langchain_agent_skills.sources.fetched.git import GitSource, Place, RepositorySource
from langchain_agent_skills.sources.fetched.skill_file import RepositoryFileSource, SkillFileSource
from langchain_agent_skills.sources.fetched.tree import omissions, successor
from langchain_agent_skills.sources.fetched.unpack import (
    BAD_LINK,
    MAX_BYTES,
    MAX_FILES,
    check_limits,
    safe_parts,
    unpack,
    write_file,
)
from langchain_agent_skills.sources.fetched.version_cache import VersionCache, fingerprint, remove_caches
from langchain_agent_skills.sources.fetched.web import Download, download

__all__ = [
    "BAD_LINK",
    "MAX_BYTES",
    "MAX_FILES",
    "ArchiveSource",
    "Download",
    "GitSource",
    "Place",
    "RepositoryFileSource",
    "RepositorySource",
    "SkillFileSource",
    "VersionCache",
    "check_limits",
    "download",
    "fingerprint",
    "is_archive",
    "omissions",
    "remove_caches",
    "safe_parts",
    "successor",
    "unpack",
    "write_file",
]
