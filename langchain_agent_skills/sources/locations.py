"""From a path or URL, as a user types or pastes it, to a source. The toolkit and the command line both come here."""

import os
import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.sources.base import SkillSource
from langchain_agent_skills.sources.fetched import (
    ArchiveSource,
    GitSource,
    RefAndPath,
    RepositoryFileSource,
    RepositorySource,
    SkillFileSource,
    is_archive,
)
from langchain_agent_skills.sources.folder import DirectorySource
from langchain_agent_skills.sources.redaction import public_url
from langchain_agent_skills.sources.servers import WellKnownSource

_FORGE = r"(?:www\.)?(?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)/"
_PAGE_ABOUT_A_FILE = re.compile(rf"^(https://{_FORGE}[^/]+/[^/]+|[^?]*/-|[^?]*(?=/src/branch/))/(?:blob|src)/")
_SCP_STYLE = re.compile(r"[\w.-]+@[\w.-]+:")
# The word that follows a repository's path, and comes before a ref and a path in it.
_FILE_VIEWS = {"tree", "blob", "raw", "src", "blame", "commit", "commits"}
_GITEA_REF_KINDS = {"branch": "refs/heads/", "tag": "refs/tags/", "commit": ""}
_BITBUCKET_SERVER = re.compile(r"(.*)/(projects|users)/([^/]+)/repos/([^/]+)(?:/(?:browse|raw)(/.*)?)?")
_ARCHIVE_ENDPOINT = re.compile(r"(?:/repos)?/[^/]+/[^/]+/(?:(?:zipball|tarball)(?:/|$)|(?:zip|tar\.gz)/)")


@dataclass(frozen=True)
class RepositoryPage:
    """What the URL of a page on GitHub, GitLab, Gitea or Bitbucket says."""

    repository: str
    """The URL that git fetches."""
    places: list[RefAndPath]
    """Each way to split the rest into a ref and a path."""


def source_at(location: str) -> SkillSource:
    """Return the source for a path or URL. It uses no network.

    Args:
        location: A folder or `SKILL.md`; an archive's path or URL; a repository's URL, as a browser shows it or as
            `URL#ref:folder`; the URL of a `SKILL.md`; or a site's address or `.well-known` index.

    Raises:
        SourceError: There is nothing at a local path.
        ConfigurationError: The URL is malformed.
    """
    if re.match(_FORGE, location) and not os.path.exists(location):
        location = f"https://{location}"
    if re.match(r"\s*https?://", location, re.IGNORECASE):
        return _web_source(location.strip())
    url, _, fragment = location.partition("#")
    is_url = "://" in location or _SCP_STYLE.match(location)
    if is_archive(url.partition("?")[0] if is_url else location):
        return ArchiveSource(location)
    if is_url or url.rstrip("/").endswith(".git"):
        return _git_source(url, fragment)
    return DirectorySource(location)


def _web_source(location: str) -> SkillSource:
    url = _split(location)
    if _is_archive_url(url):
        return ArchiveSource(_download_url(location))
    page = repository_page(location)
    is_skill_file = url.path.lower().endswith("/skill.md")
    if page and is_skill_file:
        return RepositoryFileSource(location, page.repository, page.places)
    if page:
        return RepositorySource(page.repository, page.places, public_url(location))
    if is_skill_file:
        return SkillFileSource(location)
    is_bare_address = not url.path.strip("/") and not url.fragment
    if is_bare_address or "/.well-known/" in url.path:
        return WellKnownSource(location)
    # After a query, or as `#readme`, a fragment is a place on the repository's page.
    is_anchor = url.query or url.fragment == "readme"
    return _git_source(url._replace(query="", fragment="").geturl(), "" if is_anchor else url.fragment)


def _split(location: str) -> SplitResult:
    try:
        return urlsplit(location)
    except ValueError:
        raise ConfigurationError(f"{public_url(location)!r} is not a well-formed URL.") from None


def _git_source(url: str, fragment: str) -> GitSource:
    ref, _, folder = fragment.partition(":")
    return GitSource(url, ref or None, folder)


def _is_archive_url(url: SplitResult) -> bool:
    """Tell an archive by its path, or by a query such as `?file=skills.zip` or `?format=zip`."""
    for key, value in parse_qsl(url.query):
        if is_archive(f".{value}" if key == "format" else value):
            return True
    return is_archive(url.path) or _ARCHIVE_ENDPOINT.match(url.path) is not None


def _download_url(location: str) -> str:
    """Turn the URL of a forge's page about a file into that of the file itself."""
    return _PAGE_ABOUT_A_FILE.sub(r"\1/raw/", location)


def repository_page(location: str) -> RepositoryPage | None:
    """Read the URL of a folder, file, commit or release in a repository. Return None for any other URL."""
    url = _split(location)
    path = url.path.rstrip("/")
    segments = [segment for segment in path.split("/") if segment]
    if url.hostname == "raw.githubusercontent.com" and len(segments) > 2:
        repository = url._replace(netloc=url.netloc.replace("raw.githubusercontent.com", "github.com"))
        return RepositoryPage(_with_path(repository, segments[:2]), _places(segments[2:]))
    if found := _BITBUCKET_SERVER.fullmatch(path):
        return _bitbucket_server_page(url, found)
    if path.endswith(".git") or ".well-known" in segments:
        return None

    repository_segments, (view, *rest) = _split_at_view(segments)
    if not rest:
        return None
    places = _places(rest)
    if view in ("src", "raw", "commits", "blame") and rest[0] in _GITEA_REF_KINDS and len(rest) > 1:
        # Elsewhere than on Gitea, a branch's own name may start with one of its words.
        places = _places(rest[1:], _GITEA_REF_KINDS[rest[0]]) + places
    return RepositoryPage(_with_path(url, repository_segments), places)


def _split_at_view(segments: list[str]) -> tuple[list[str], list[str]]:
    """Split a path into the repository's own, and the view's word with what follows it."""
    if "-" in segments[1:]:  # GitLab's divider, after any number of groups
        divider = segments.index("-", 1)
        view = segments[divider + 1 :]
        if view and view[0] in {*_FILE_VIEWS, "tags", "releases"}:
            return segments[:divider], view
    for index in range(1, len(segments)):
        if index == 1 and not segments[0].endswith(".git"):
            continue  # this is the repository's name, after its owner's
        if segments[index] in _FILE_VIEWS:
            return segments[:index], segments[index:]
        if segments[index : index + 2] == ["releases", "tag"]:
            return segments[:index], segments[index + 1 :]
    return segments, [""]


def _places(segments: list[str], ref_prefix: str = "") -> list[RefAndPath]:
    """Return each way to split `segments` into a ref and a path."""
    parts = unquote("/".join(segments)).split("/")
    return [RefAndPath(ref_prefix + "/".join(parts[:end]), "/".join(parts[end:])) for end in range(1, len(parts) + 1)]


def _bitbucket_server_page(url: SplitResult, found: re.Match[str]) -> RepositoryPage:
    context, kind, owner, name, path = found.groups("")
    if kind == "users":
        owner = f"~{owner}"
    repository = url._replace(path=f"{context}/scm/{owner}/{name}.git", query="", fragment="").geturl()
    ref = dict(parse_qsl(url.query)).get("at", "HEAD")
    return RepositoryPage(repository, [RefAndPath(ref, unquote(path).strip("/"))])


def _with_path(url: SplitResult, segments: list[str]) -> str:
    return url._replace(path="/" + "/".join(segments), query="", fragment="").geturl()
