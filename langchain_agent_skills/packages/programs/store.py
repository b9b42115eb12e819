"""The cache of programs. Each is fetched once for each channel, and the least recently used make room."""

import hashlib
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from langchain_agent_skills._util import cache_dir, has_entries, remove_tree, writable_cache_dir
from langchain_agent_skills.packages.index import index_settings
from langchain_agent_skills.packages.programs.channel import channel_in, conda_settings
from langchain_agent_skills.packages.programs.known import Program
from langchain_agent_skills.sandbox import Capture, Launch, run_process, supervised

LIMIT_VARIABLE = "LANGCHAIN_AGENT_SKILLS_MAX_PROGRAMS_MB"
IN_USE_SECONDS = 120
"""A program that was marked as used within this time is never evicted."""
_DEFAULT_LIMIT_MB = 5120
_TIMEOUT = 1800
_RATTLER = "py-rattler>=0.30,<0.31"
_SCRIPT = Path(__file__).with_name("fetch.py")
_WHOLE = ".whole"
"""The file that is written last. It holds the folder's size, and its time is that of the last use."""
Builds = Mapping[str, Mapping[str, str]]
"""For each platform, the SHA-256 of each package, by `name=version=build`."""


class FetchError(Exception):
    """A program could not be fetched, for the reason given."""


def root() -> Path:
    """Return the folder of everything here."""
    filled = cache_dir() / "programs"
    return filled if has_entries(filled) else writable_cache_dir() / "programs"


def shelf(program: Program) -> Path:
    """Return the folder in which a program will appear. It is never removed, so a run can be given it beforehand."""
    return root() / ("known" if program.commands else "other") / program.spec.replace("=", "@")


def mark_used(prefix: Path) -> None:
    """Keep a program from being evicted for a while."""
    with suppress(OSError):  # a cache that is read-only evicts nothing
        os.utime(prefix / _WHOLE)


@dataclass(frozen=True)
class Fetcher:
    """Fetches programs, says how far it has come, and gives up when nobody waits any more."""

    progress: Callable[[str], None]
    is_abandoned: Callable[[], bool]

    def prefix_of(self, program: Program, builds: Builds | None = None) -> Path:
        """Return the folder that holds the program's `bin`. This blocks, and raises `FetchError`."""
        try:
            settings = conda_settings()
            channel = channel_in(settings)
            prefix = shelf(program) / hashlib.sha256(_without_credentials(channel).encode()).hexdigest()[:8]
            if builds is not None:  # hashes say what it holds, whichever mirror it came from
                prefix = shelf(program) / hashlib.sha256(json.dumps(builds, sort_keys=True).encode()).hexdigest()[:16]
            mark_used(prefix)
            if not _is_whole(prefix):
                with self._turn(prefix):
                    if not _is_whole(prefix):
                        self._fetch(program, prefix, channel, settings.get("ssl_verify"), builds)
        except (OSError, ValueError) as error:
            raise FetchError(str(error)) from error
        return prefix

    def resolve(self, program: Program) -> Builds:
        """Return the program's newest builds, for a lock file. This blocks, and raises `FetchError`."""
        try:
            settings = conda_settings()
            root().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as folder:
                answer = Path(folder, "builds.json")
                argv = [sys.executable, "-P", _SCRIPT, "resolve", program.spec, answer, root() / "index"]
                env = self._environment(settings.get("ssl_verify"))
                self._run(list(map(str, argv)), env, json.dumps([channel_in(settings), None]))
                builds: Builds = json.loads(answer.read_bytes())
        except (OSError, ValueError) as error:
            raise FetchError(str(error)) from error
        return builds

    def _environment(self, certificates: object) -> dict[str, str]:
        env = dict(os.environ)
        if find_spec("rattler") is None:
            env["PYTHONPATH"] = str(self._rattler())
        if isinstance(certificates, str) and os.path.isfile(certificates):
            env["SSL_CERT_FILE"] = certificates
        return env

    def _fetch(self, program: Program, prefix: Path, channel: str, certificates: object, builds: Builds | None) -> None:
        limit = _limit()
        self.progress(f"Fetching {program}\n")
        env = self._environment(certificates)
        downloads = prefix.with_suffix(".downloads")
        argv = [sys.executable, "-P", _SCRIPT, "fetch", program.spec, prefix, downloads, root() / "index"]
        try:
            remove_tree(prefix)
            self._run(list(map(str, argv)), env, json.dumps([channel, builds]))
            size = sum(file.lstat().st_size for file in prefix.rglob("*"))
            if size > limit:
                raise FetchError(f"it takes {size / 2**20:.0f} MB. The application can raise {LIMIT_VARIABLE}")
            (prefix / _WHOLE).write_text(str(size))
        except BaseException:
            remove_tree(prefix)
            raise
        finally:
            remove_tree(downloads)
        _evict(limit)

    def _rattler(self) -> Path:
        """Return a folder that holds py-rattler, which is too large to depend on."""
        import uv

        folder = root() / "rattler" / hashlib.sha256(_RATTLER.encode()).hexdigest()[:8]
        with self._turn(folder):
            if not (folder / _WHOLE).exists():
                self.progress("Installing py-rattler, which fetches programs\n")
                remove_tree(folder)
                env, options = index_settings()
                argv = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", str(folder)]
                self._run([*argv, "--only-binary", ":all:", "--no-deps", "--no-cache", *options, _RATTLER], env)
                (folder / _WHOLE).touch()
        return folder

    def _run(self, argv: Sequence[str], env: Mapping[str, str], stdin: str = "") -> None:
        output, errors = Capture(1000, emit=self.progress), Capture(1000)
        launch = Launch(supervised(argv), env, root())
        code = run_process(
            launch, output, errors, stdin=[stdin], timeout=_TIMEOUT, should_stop=lambda _: self.is_abandoned()
        )
        if code != 0:
            raise FetchError(" ".join(_without_credentials(errors.finish()).split()) or "the download was stopped")

    @contextmanager
    def _turn(self, folder: Path) -> Iterator[None]:
        import filelock

        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(_lock_of(folder))
        while not lock.is_locked:
            if self.is_abandoned():
                raise FetchError("the download was stopped")
            with suppress(filelock.Timeout):
                lock.acquire(timeout=0.2)
        try:
            yield
        finally:
            lock.release()


def _lock_of(folder: Path) -> Path:
    """Return its lock, which lies where no run can open it."""
    return root() / "locks" / f"{folder.parent.name}-{folder.stem}"


def _is_whole(prefix: Path) -> bool:
    return (prefix / _WHOLE).exists()


def _evict(limit: float) -> None:
    """Remove what killed workers left, and the programs unused for longest, until the rest fit."""
    import filelock

    kept = []
    for folder in [*root().glob("known/*/*"), *root().glob("other/*/*")]:
        with suppress(OSError, ValueError, RuntimeError):  # a live fetch holds its lock
            if _is_whole(folder):
                kept.append(((folder / _WHOLE).stat().st_mtime, int((folder / _WHOLE).read_text()), folder))
                continue
            with filelock.FileLock(_lock_of(folder), timeout=0):
                if not _is_whole(folder):
                    remove_tree(folder)
    total = sum(size for _, size, _ in kept)
    for used, size, folder in sorted(kept):
        if total <= limit or time.time() - used < IN_USE_SECONDS:
            return
        with suppress(OSError, RuntimeError), filelock.FileLock(_lock_of(folder), timeout=0):
            (folder / _WHOLE).unlink()
            remove_tree(folder)
            total -= size


def _limit() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise FetchError(f"{LIMIT_VARIABLE} must be a whole number of megabytes")
    return int(text) * 2**20


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s@]+@|(?<=/)t/[^/\s]+/", "", text)
