"""One `SKILL.md` at a URL."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import MAX_SKILL_FILE_BYTES, Diagnostic, Listing
from langchain_agent_skills.sources.fetched.git import RefAndPath, RepositorySource
from langchain_agent_skills.sources.fetched.transfer import download
from langchain_agent_skills.sources.fetched.tree import TreeSource
from langchain_agent_skills.sources.fetched.unpacking import lone_skill_file
from langchain_agent_skills.sources.fetched.version_cache import VersionCache
from langchain_agent_skills.sources.redaction import public_url


class SkillFileSource(TreeSource):
    """The skill whose only file is the `SKILL.md` at `url`."""

    def __init__(self, url: str) -> None:
        super().__init__(public_url(url), VersionCache("file", url), refresh=300, timeout=60, url=url)

    def _restore(self) -> Listing | None:
        return self._cached(self._versions.current())

    def _fetch(self) -> Listing:
        file = download(self._url, site=self._url, headers={}, timeout=self._timeout, max_bytes=MAX_SKILL_FILE_BYTES)
        if file.content.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise SourceError("It is a web page. Give the URL of the raw file, or of its repository.")
        version = hashlib.sha256(file.content).hexdigest()
        with self._versions.staging(self._timeout) as staging:
            name = PurePosixPath(self.origin).parent.name
            self._versions.add(version, lone_skill_file(file.content, name, staging), staging)
            self._versions.set_current(version, staging)
        return self._listing(version)


class RepositoryFileSource(RepositorySource):
    """A `SKILL.md` in a repository: with the skill's other files if git can fetch them, and otherwise alone."""

    def __init__(self, url: str, repository: str, places: Sequence[RefAndPath]) -> None:
        super().__init__(repository, places, public_url(url))
        self._file = SkillFileSource(url)

    def _restore(self) -> Listing | None:
        return super()._restore() or self._file._restore()

    def _fetch(self) -> Listing:
        try:
            return super()._fetch()
        except SourceError as refusal:
            if self._versions.current() is not None:  # an outage must not take away a skill's files
                raise
            return self._file_alone(refusal)

    def _file_alone(self, refusal: SourceError) -> Listing:
        try:
            self._file.refresh()
        except SourceError:
            raise refusal from None
        found = self._file._good or Listing()
        message = f"Only the SKILL.md of {self.origin} was fetched. As for its repository: {self._explain(refusal)}"
        alone = Diagnostic("warning", message, "For the skill's other files, give git access to the repository.")
        return self._listings.get_or_make(found, lambda: Listing(found, (*found.diagnostics, alone)))
