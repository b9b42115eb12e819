"""Fetches one program with py-rattler. It is a process of its own, so that it can be stopped and frees its memory.

Its arguments are `fetch` or `resolve`, the program, and the paths that the function of that name takes.
The channel comes on standard input, because its address may hold a password. Any locked builds come with it.
"""

import asyncio
import hashlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

_SECONDS_BETWEEN_REPORTS = 2
_LINUX = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
_MACOS = {"__unix": "0", "__osx": "13.0"}
_SYSTEMS = {"linux-64": _LINUX, "linux-aarch64": _LINUX, "osx-64": _MACOS, "osx-arm64": _MACOS}
"""The oldest systems that a lock serves, so that it does not depend on the machine that makes it."""


async def resolve(channel: str, spec: str, answer: Path, index: Path) -> None:
    """Write the builds that `spec` leads to, for each platform that has it."""
    import rattler
    from rattler.exceptions import SolverError

    client = rattler.Client.from_config(rattler.Config.load_from_default_locations("pixi"))
    gateway = rattler.Gateway(cache_dir=index, client=client)
    builds, failures = {}, []
    for platform, system in _SYSTEMS.items():
        virtual = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in system.items()
        ]
        platforms: list[Any] = [platform, "noarch"]
        try:
            builds[platform] = _hashes(
                await rattler.solve([channel], [spec], gateway, platforms=platforms, virtual_packages=virtual)
            )
        except SolverError as error:
            failures.append(error)
    if not builds:
        raise failures[0]
    await asyncio.to_thread(answer.write_text, json.dumps(builds))


def _hashes(records: list[Any]) -> dict[str, str]:
    return {f"{r.name.normalized}={r.version}={r.build}": f"sha256:{(r.sha256 or b'').hex()}" for r in records}


def _check(records: list[Any], locked: dict[str, str]) -> None:
    """Compare the channel's hashes with the lock's. rattler compares a download with the channel's, but no file."""
    for record in records:
        [(name, listed)] = _hashes([record]).items()
        if record.url.startswith("file:"):
            with open(url2pathname(urlsplit(record.url).path), "rb") as file:
                listed = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        if locked.get(name) != listed:
            raise ValueError(f"{name} does not have the hash that the lock file gives")


async def fetch(
    channel: str, builds: dict[str, dict[str, str]] | None, spec: str, prefix: Path, downloads: Path, index: Path
) -> None:
    """Install `spec` and what it depends on. No script of any package is run."""
    import rattler
    from rattler.install import InstallerReporter

    class Progress(InstallerReporter):
        due = 0.0

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            received[download_idx] = progress
            if time.monotonic() > self.due:
                self.due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
                print(f"{spec}: {sum(received.values()) / 1e6:.0f} of {size / 1e6:.0f} MB", flush=True)

    client = rattler.Client.from_config(rattler.Config.load_from_default_locations("pixi"))
    gateway = rattler.Gateway(cache_dir=index, client=client)
    locked = None if builds is None else builds.get(str(rattler.Platform.current()))
    if builds is not None and not locked:
        raise ValueError(f"the lock file has no build of it for {rattler.Platform.current()}")
    specs = ["{} =={} {}".format(*pin.split("=")) for pin in locked] if locked else [spec]
    records = await rattler.solve([channel], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
    if locked:
        _check(records, locked)
    size = sum(record.size or 0 for record in records)
    received: dict[int, int] = {}
    progress = Progress()  # type: ignore[abstract]  # the other methods do nothing
    await rattler.install(
        records, prefix, downloads, execute_link_scripts=False, show_progress=False, client=client, reporter=progress
    )


if __name__ == "__main__":
    try:
        address, pinned = json.load(sys.stdin)
        action, program, paths = sys.argv[1], sys.argv[2], map(Path, sys.argv[3:])
        asyncio.run(fetch(address, pinned, program, *paths) if action == "fetch" else resolve(address, program, *paths))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
