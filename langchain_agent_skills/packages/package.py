"""One package to install. Only a name, versions and hashes survive, so no skill or model can choose its source."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from langchain_agent_skills.packages.installer import Wanted

Registry = Literal["python", "npm"]

_LONGEST = 20_000  # a line of a lock file can hold two hundred hashes
_HASH = re.compile(r"\s--hash[=\s]\s*(\w+:[0-9a-fA-F]+)")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|gz|bz2|xz|zst)$", re.IGNORECASE)
_NPM = re.compile(
    r"(?P<name>(?:@[a-z0-9][\w.-]*/)?[a-zA-Z0-9][\w.-]*)(?:@(?P<range>(?!\s*\.)[\w .*+^~<>=|-]*))?", re.ASCII
)


@dataclass(frozen=True, order=True)
class Package:
    """A checked requirement."""

    registry: Registry
    name: str
    """The name alone, in its one canonical spelling."""
    requirement: str
    """The name with its extras, versions and hashes."""

    def __str__(self) -> str:
        return self.requirement.partition(" --hash")[0]

    @property
    def key(self) -> str:
        """What two requirements for one package have in common, such as `npm:docx`."""
        return f"{self.registry}:{self.name}"

    @property
    def has_versions(self) -> bool:
        """Whether it limits the version."""
        return re.search("[<>=@]", self.requirement[1:]) is not None


@lru_cache(maxsize=4096)
def parse_package(registry: Registry, text: str) -> Package | None:
    """Return the package that `text` asks for, or None if this Python has no use for it.

    Raises:
        ValueError: If it is not a name with optional versions, but a URL or a path, for example.
    """
    if len(text) > _LONGEST:
        raise ValueError("too long")
    if registry == "npm":
        return _npm_package(text.strip())
    return _python_package(text)


def valid_packages(registry: Registry, texts: Iterable[str]) -> list[Package]:
    """Return the packages that `texts` ask for, leaving out whatever is not one."""
    packages = []
    for text in texts:
        try:
            package = parse_package(registry, text)
        except ValueError:
            continue
        if package:
            packages.append(package)
    return packages


def packages_named(keys: Iterable[str]) -> list[Package]:
    """Return the packages that have these keys, in any version."""
    packages = []
    for registry, _, name in (key.partition(":") for key in keys):
        packages += valid_packages("npm" if registry == "npm" else "python", [name])
    return packages


def as_wanted(packages: Iterable[Package]) -> Wanted:
    """Return `packages` in the form that an installer takes, sorted and without repeats."""
    ordered = sorted(set(packages))
    return Wanted(
        python=tuple(package.requirement for package in ordered if package.registry == "python"),
        npm=tuple(package.requirement for package in ordered if package.registry == "npm"),
    )


def _python_package(text: str) -> Package | None:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    try:
        wanted = Requirement(_HASH.sub("", text).strip())
        applies = wanted.marker is None or wanted.marker.evaluate()
    except (KeyError, RecursionError) as error:
        raise ValueError("its marker is not valid") from error
    if not applies or wanted.name in sys.stdlib_module_names:  # people list `json` and `pathlib`
        return None
    if wanted.url or _ARCHIVE.search(wanted.name) or not re.fullmatch(r"[\w.,*+!<>=~-]*", str(wanted.specifier)):
        raise ValueError("it is a URL or a path")
    wanted.name, wanted.marker = canonicalize_name(wanted.name), None
    return Package("python", wanted.name, " --hash=".join([str(wanted), *_HASH.findall(text)]))


def _npm_package(text: str) -> Package:
    found = _NPM.fullmatch(text)
    if found is None or re.search(r"\.(tgz|tar|gz)\b", text, re.IGNORECASE):
        raise ValueError("it is a URL or a path")
    return Package("npm", found["name"], text.removesuffix("@"))
