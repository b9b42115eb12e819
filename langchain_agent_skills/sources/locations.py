"""From a path or URL, as a user types it, to a source. The toolkit and the command line both come here."""

import re

from langchain_agent_skills.sources.archive import ArchiveSource, is_archive
from langchain_agent_skills.sources.base import SkillSource
from langchain_agent_skills.sources.directory import DirectorySource
from langchain_agent_skills.sources.git import GitSource


def source_at(location: str) -> SkillSource:
    """Return the source for a folder, an archive, or a repository as `URL#ref:folder`. It uses no network."""
    is_url = "://" in location or bool(re.match(r"[\w.-]+@[\w.-]+:", location))
    url, _, fragment = location.partition("#")
    if is_archive(url.partition("?")[0] if is_url else location):
        return ArchiveSource(location)
    if is_url or url.rstrip("/").endswith(".git"):
        ref, _, folder = fragment.partition(":")
        return GitSource(url, ref or None, folder)
    return DirectorySource(location)
