"""What a server says of a skill before any of its files is fetched."""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StringConstraints, ValidationError

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched import fingerprint

INDEX_SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"
_MAX_PIN_BYTES = 16 * 2**20
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=64)]
_Digest = Annotated[str, StringConstraints(to_lower=True, pattern=r"(?i)^sha256:[0-9a-f]{64}$")]


class RemoteFile(BaseModel):
    """Where a file is, and the digest that its bytes must have."""

    url: str
    digest: _Digest
    size: int = 0


class ServerSkill(BaseModel):
    """One version of one skill. It vouches for every byte, so it is all that a conversation must hold on to."""

    url: str
    """Tells the skill from the server's others."""
    name: _Name
    description: _Text
    front_matter: dict[str, Any] = {}
    files: dict[str, RemoteFile] = {}
    """The files that are fetched one by one, by their names in the skill."""
    archive: RemoteFile | None = None
    """The one file that holds them all, if there is one."""

    @property
    def version(self) -> str:
        """A name that changes whenever the skill does. URLs are no part of it, since a signed one keeps changing."""
        digests = sorted((name, file.digest) for name, file in self.files.items())
        return fingerprint(
            self.name, self.description, self.front_matter, digests, self.archive and self.archive.digest
        )


class ServerListing(BaseModel):
    """All that a server lists."""

    entries: list[ServerSkill] = []
    problems: list[str] = []
    """Why each of the other skills is left out."""


class IndexItem(BaseModel):
    """A skill in a discovery index, which web sites and some MCP servers publish."""

    name: _Name
    type: Literal["skill-md", "archive"]
    description: _Text
    url: _Text
    digest: _Digest | None = None

    def entry(self, file: RemoteFile) -> ServerSkill:
        """Return the entry for this skill, whose `url` has turned out to be `file`."""
        if self.type == "archive":
            return ServerSkill(url=file.url, name=self.name, description=self.description, archive=file)
        return ServerSkill(url=file.url, name=self.name, description=self.description, files={"SKILL.md": file})


def read_index(content: bytes, skip: Callable[[str, str], None], *, needs_schema: bool) -> list[IndexItem]:
    """Return the usable skills of a discovery index, and call `skip(name, reason)` for each of the others.

    Raises:
        SourceError: It is no index, or its `$schema` is not the one that we know.
    """
    try:
        index = json.loads(content)
        listed = list(index["skills"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SourceError("Its index is not JSON with a list of `skills`.") from None
    schema = index.get("$schema")
    if schema is None and needs_schema:
        raise SourceError(f"Its index has no `$schema`, so it is of draft 0.1, with no digests. Use {INDEX_SCHEMA}.")
    if schema not in (None, INDEX_SCHEMA):
        raise SourceError(f"Its index has the unknown `$schema` {str(schema)[:200]!r}. Upgrade this package.")
    items = []
    for item in listed:
        try:
            items.append(IndexItem.model_validate(item))
        except ValidationError as error:
            name = item.get("name") if isinstance(item, dict) else item
            skip(repr(name)[:100], first_reason(error))
    return items


def first_reason(error: ValidationError) -> str:
    """Say in one line what is wrong with an entry."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}.".lstrip(": ")


def to_pin(origin: str, name: str, entry: ServerSkill) -> str:
    """Pack an entry into text for a conversation's state, from which any worker can rebuild the skill."""
    content = json.dumps([name, entry.model_dump_json()]).encode()
    return pin_prefix(origin) + base64.b64encode(zlib.compress(content)).decode()


def from_pin(pin: str) -> tuple[str, ServerSkill]:
    """Return the listed name and the entry that `to_pin` packed.

    Raises:
        SourceError: The pin is damaged.
    """
    try:
        packed = base64.b64decode(pin.rpartition(":")[2])
        name, entry = json.loads(zlib.decompressobj().decompress(packed, _MAX_PIN_BYTES))
        return str(name), ServerSkill.model_validate_json(entry)
    except (ValueError, TypeError, zlib.error):
        raise SourceError("The conversation's record of it is damaged.") from None


def pin_prefix(origin: str) -> str:
    """Return how the pins of this origin start: with their format's version, and a hash of the origin's name."""
    return f"1:{fingerprint(origin)[:12]}:"
