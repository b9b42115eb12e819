"""The format of `skills.lock`: sorted JSON. Its checks let nothing in it name a place to install from."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import Pins

FORMAT_VERSION = 1
_Sha256 = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
_PythonPin = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9.-]*==[\w.!+]+( ; [\w .'\"()<>=!~*-]+)?$")]
_NpmFolder = Annotated[str, StringConstraints(pattern=r"^(node_modules/(@[\w.-]+/)?\w[\w.-]*/?)+$")]
_CondaPin = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*=[\w.!+]+=[\w.+]+$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")


class LockedSource(_Table):
    """Where a source is, and for a repository or an archive, which version of it."""

    location: str
    version: Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")] | None = None
    """A commit, or an archive's SHA-256. A folder has only its skills' digests."""
    folder: str = ""


class NpmPackage(BaseModel):
    """One entry of a `package-lock.json`, in npm's spelling. Other fields, such as its address, are dropped."""

    version: Annotated[str, StringConstraints(pattern=r"^\d[\w.+-]*$")]
    integrity: Annotated[str, StringConstraints(pattern=r"^sha\d+-[\w+/= -]+$")] | None = None
    name: str | None = None
    dependencies: dict[str, str] = {}
    optionalDependencies: dict[str, str] = {}
    peerDependencies: dict[str, str] = {}
    peerDependenciesMeta: dict[str, Any] = {}
    bundleDependencies: list[str] = []
    bin: dict[str, str] = {}
    os: list[str] = []
    cpu: list[str] = []
    libc: list[str] = []
    optional: bool = False
    peer: bool = False
    inBundle: bool = False
    hasInstallScript: bool = False

    def model_post_init(self, context: Any) -> None:
        if self.integrity is None and not self.inBundle:
            raise ValueError("an npm package needs a hash")


class LockedSkill(_Table):
    """One skill's digests, and what it installs. `Pins` describes the other fields."""

    digest: _Sha256
    summary: _Sha256
    """The digest of what a catalog says of it, which can be compared without opening a file."""
    python_needs: list[str] = []
    python: dict[_PythonPin, Annotated[list[_Sha256], Field(min_length=1)]] = {}
    npm_needs: list[str] = []
    npm: dict[_NpmFolder, NpmPackage] = {}
    programs: dict[str, dict[str, dict[_CondaPin, _Sha256]]] = {}

    def pins(self) -> Pins:
        """Return what its runs install."""
        return Pins(**self.model_dump(exclude={"digest", "summary"}, exclude_defaults=True))


class LockFile(_Table):
    """The whole file."""

    version: Literal[1]
    sources: dict[str, LockedSource]
    skills: dict[str, LockedSkill]

    def text(self) -> str:
        """Return the file's content, which depends on nothing but what is locked."""
        return json.dumps(self.model_dump(exclude_defaults=True), indent=2, sort_keys=True) + "\n"


def read_lock(path: Path) -> LockFile:
    """Read a lock file. This blocks.

    Raises:
        ConfigurationError: If it is missing, malformed, or of a newer format.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        advice = "`langchain-agent-skills lock` writes one."
        raise ConfigurationError(f"The lock file {path} cannot be read: {error.strerror}. {advice}") from error
    return parse_lock(content, str(path))


def parse_lock(content: bytes, name: str) -> LockFile:
    """Like `read_lock`, for the bytes of the file `name`."""
    try:
        data = json.loads(content)
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            formats = f"has format version {version}, and this release reads version {FORMAT_VERSION}"
            raise ConfigurationError(f"The lock file {name} {formats}. Upgrade langchain-agent-skills.")
        return LockFile.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'the whole file'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = "it has a merge conflict" if b"\n<<<<<<< " in content else f"it is not JSON: {error}"
    advice = "Restore it, or delete it and run `langchain-agent-skills lock`."
    raise ConfigurationError(f"The lock file {name} is malformed ({problem[:300]}). {advice}")


def differences(old: LockFile | None, new: LockFile) -> list[str]:
    """Return a line for each source, skill, package and program that was added, removed or changed."""
    before, after = _facts(old) if old else {}, _facts(new)
    lines = []
    for subject in sorted(before.keys() | after.keys()):
        if subject not in before:
            lines.append(f"Added {subject} {after[subject][0]}".rstrip())
        elif subject not in after:
            lines.append(f"Removed {subject} {before[subject][0]}".rstrip())
        elif before[subject][0] != after[subject][0]:
            lines.append(f"Changed {subject} {before[subject][0]} -> {after[subject][0]}")
        elif before[subject] != after[subject]:
            lines.append(f"Changed {subject}")
    return lines


def _facts(lock: LockFile) -> Mapping[str, tuple[str, object]]:
    """Return each thing in the file, with its version as a person reads it, and all else that is known of it."""
    facts: dict[str, tuple[str, object]] = {}
    for name, source in lock.sources.items():
        facts[f"source {name}"] = (source.version or "")[:12], source
    for name, skill in lock.skills.items():
        digest = skill.digest.removeprefix("sha256:")[:12]
        facts[f"skill {name}"] = digest, (skill.digest, skill.summary, skill.python_needs, skill.npm_needs)
        for pin, hashes in skill.python.items():
            requirement, _, marker = pin.partition(" ; ")
            package, _, version = requirement.partition("==")
            facts[f"skill {name}: Python package {package}" + (marker and f" ({marker})")] = version, hashes
        for folder, entry in skill.npm.items():
            facts[f"skill {name}: npm package {folder.removeprefix('node_modules/')}"] = entry.version, entry
        for program, platforms in skill.programs.items():
            own = f"{program.partition('=')[0]}="
            versions = {pin.split("=")[1] for pins in platforms.values() for pin in pins if pin.startswith(own)}
            facts[f"skill {name}: program {program}"] = ", ".join(sorted(versions)), platforms
    return facts
