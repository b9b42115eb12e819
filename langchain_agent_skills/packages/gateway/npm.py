"""Stands for npm's registries."""

import base64
import json
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

from langchain_agent_skills.packages.gateway.decisions import Decisions, Once, Refused, Unavailable
from langchain_agent_skills.packages.gateway.downloads import Digest, Downloads, comparable, host_of, is_web_address
from langchain_agent_skills.packages.gateway.locks import Lock, Locks, npm_dependencies
from langchain_agent_skills.packages.gateway.logins import npm_downloads
from langchain_agent_skills.packages.index import npm_registries, without_login
from langchain_agent_skills.packages.package import Registry
from langchain_agent_skills.sandbox import Answer

_NAME = r"(?:@[A-Za-z0-9][\w.-]{0,213}/)?[A-Za-z0-9][\w.-]{0,213}"
_PAGE_OR_ARCHIVE = re.compile(rf"({_NAME})(?:/-/.+\.tgz)?", re.ASCII)
_SHORT = "application/vnd.npm.install-v1+json"
_GROUPS = ("dependencies", "optionalDependencies", "peerDependencies")


class NpmFront:
    """Serves one run the metadata and the archives of allowed names, and of what any of their versions depends on."""

    registry: Registry = "npm"

    def __init__(self, settings: dict[str, str] | None, decisions: Decisions, locks: Locks) -> None:
        self._settings, self._decisions, self._locks = settings, decisions, locks
        self._registries = npm_registries(settings or {})
        if "registry" not in self._registries and (default := _default_registry(shutil.which("npm"))):
            self._registries["registry"] = default
        self.hosts = set(map(host_of, self._registries.values()))
        self._dependencies: set[str] = set()
        self._archives: dict[str, tuple[str, str, Digest | None]] = {}
        """The name, address and digest of each archive that a registry has listed."""
        self._known: set[str] = set()
        self._once = Once()

    def name_in(self, url: str) -> str | None:
        """Return the package that an address is about, if it has the form of one of a registry's."""
        address = comparable(url)
        if address in self._archives:
            return self._archives[address][0]
        for registry in sorted(map(comparable, self._registries.values()), key=len, reverse=True):
            if address.startswith(registry) and (found := _PAGE_OR_ARCHIVE.fullmatch(address[len(registry) :])):
                return found[1]
        return None

    def answer(self, name: str, url: str, accept: str) -> Answer | None:
        """Answer a request about `name`. Raises `Refused` or `Unavailable`."""
        if not self._may_have(name):
            raise Refused
        address = comparable(url)
        if address == comparable(self._registry_of(name)) + name:
            return Answer(200, self._page(name, is_short=_SHORT in accept), "application/json")
        self._learn(name)
        if address not in self._archives:
            return None
        _, listed, digest = self._archives[address]
        return Answer(200, self._downloads(name).get(listed, digest=digest).file, "application/octet-stream")

    def _may_have(self, name: str) -> bool:
        if name not in self._dependencies:
            for lock in self._locks.of("npm"):
                if name in lock.versions and name not in lock.roots:
                    self._once.get(lock, partial(self._follow, lock))
        return name in self._dependencies or self._decisions.allows("npm", name)

    def _follow(self, lock: Lock) -> None:
        """Read the registry's metadata from the lock's allowed roots down, as far as the lock has those names."""
        roots = [name for name in sorted(lock.roots) if re.fullmatch(_NAME, name, re.ASCII)]
        names = {name for name in roots if self._decisions.allows("npm", name)}
        seen: set[str] = set()
        with ThreadPoolExecutor(8) as threads:
            while names:
                list(threads.map(self._try_to_learn, names))
                seen |= names
                names = {name for name in lock.versions if name in self._dependencies} - seen

    def _try_to_learn(self, name: str) -> None:
        try:
            self._learn(name)
        except Unavailable as error:
            self._decisions.fail("npm", name, error)

    def _learn(self, name: str) -> None:
        if name not in self._known:
            self._once.get(("page", name), lambda: bool(self._page(name, is_short=True)))

    def _page(self, name: str, *, is_short: bool) -> bytes:
        """Return a package's metadata, and note its archives and dependencies."""
        url = without_login(self._registry_of(name)) + name.replace("/", "%2f")
        accept = f"{_SHORT}, application/json; q=0.8" if is_short else "application/json"
        body, _ = self._downloads(name).page(url, accept)
        try:
            for manifest in json.loads(body).get("versions", {}).values():
                self._dependencies.update(npm_dependencies(manifest, _GROUPS))
                listed = manifest.get("dist", {}).get("tarball")
                if is_web_address(listed):
                    self._archives[comparable(listed)] = name, listed, _digest(manifest["dist"])
                    self.hosts.add(host_of(listed))
                    if without_login(listed) != listed:
                        body = body.replace(listed.encode(), without_login(listed).encode())
        except (ValueError, AttributeError, TypeError):
            raise Unavailable("damaged", host_of(url).entry) from None
        self._known.add(name)
        return body

    def _registry_of(self, name: str) -> str:
        registry = self._registries.get(f"{name.partition('/')[0]}:registry") or self._registries.get("registry")
        if registry is None or self._settings is None:
            raise Unavailable("configuration")
        return registry

    def _downloads(self, name: str) -> Downloads:
        registry = self._registry_of(name)
        return self._once.get(registry, lambda: npm_downloads(self._settings or {}, registry))


def _digest(dist: dict[str, Any]) -> Digest | None:
    with suppress(ValueError):
        if found := re.match(r"(sha512|sha256|sha1)-(\S+)", dist.get("integrity") or ""):
            return found[1], base64.b64decode(found[2]).hex()
    return ("sha1", str(dist["shasum"])) if dist.get("shasum") else None


@cache
def _default_registry(npm: str | None) -> str | None:
    """Ask npm where it goes when no registry is set."""
    if npm is None:
        return None
    with tempfile.TemporaryDirectory() as empty, suppress(OSError, subprocess.SubprocessError):
        argv = [npm, "config", "get", "registry", "--global", f"--userconfig={empty}/a", f"--globalconfig={empty}/b"]
        argv += [f"--cache={empty}", "--no-update-notifier"]
        done = subprocess.run(argv, cwd=empty, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        if is_web_address(done.stdout.strip()):
            return done.stdout.strip().rstrip("/") + "/"
    return None
