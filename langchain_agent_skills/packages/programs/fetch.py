"""Fetches one program with py-rattler. It is a process of its own, so that it can be stopped and frees its memory.

Its arguments are the program, its folder, a folder for downloads and one for the channel's index.
The channel comes on standard input, because its address may hold a password.
"""

import asyncio
import os
import sys
import time
from pathlib import Path

_SECONDS_BETWEEN_REPORTS = 2


async def fetch(channel: str, spec: str, prefix: Path, downloads: Path, index: Path) -> None:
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
    records = await rattler.solve([channel], [spec], gateway, virtual_packages=rattler.VirtualPackage.detect())
    size = sum(record.size or 0 for record in records)
    received: dict[int, int] = {}
    progress = Progress()  # type: ignore[abstract]  # the other methods do nothing
    await rattler.install(
        records, prefix, downloads, execute_link_scripts=False, show_progress=False, client=client, reporter=progress
    )


if __name__ == "__main__":
    try:
        asyncio.run(fetch(sys.stdin.read(), sys.argv[1], *map(Path, sys.argv[2:])))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
