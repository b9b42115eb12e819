"""Playwright and Puppeteer download a browser, which a run cannot. They get the machine's own Chromium instead."""

import asyncio
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from langchain_agent_skills.packages.cache import Install
from langchain_agent_skills.packages.needs import SYSTEM_PATH

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_CATALOGS = ("playwright/driver/package/browsers.json", "node_modules/playwright-core/browsers.json")
# Where Playwright's versions look, on each processor.
_PLACES = (
    *(f"chromium-{{}}/chrome-{system}/chrome" for system in ("linux", "linux64", "linux-arm64")),
    "chromium_headless_shell-{}/chrome-linux/headless_shell",
    "chromium_headless_shell-{}/chrome-headless-shell-linux64/chrome-headless-shell",
    "chromium_headless_shell-{}/chrome-headless-shell-linux-arm64/chrome-headless-shell",
)


def system_browser() -> str | None:
    """Return the path of the machine's Chromium, on Linux."""
    found = (shutil.which(name, path=SYSTEM_PATH) for name in _NAMES if sys.platform == "linux")
    return next(filter(None, found), None)


async def playwright_browsers(package_folders: Sequence[Path], install: Install) -> Path | None:
    """Return a folder for `PLAYWRIGHT_BROWSERS_PATH`, if these folders hold Playwright and there is a browser."""
    revisions = await asyncio.to_thread(_revisions, package_folders)
    browser = await asyncio.to_thread(system_browser) if revisions else None
    if browser is None:
        return None
    names = [place.format(revision) for revision in sorted(revisions) for place in _PLACES]
    return await install.folder((browser, names), lambda target: asyncio.to_thread(_link, browser, names, target))


def _revisions(package_folders: Sequence[Path]) -> set[int]:
    revisions = set()
    for catalog in (folder / name for folder in package_folders for name in _CATALOGS):
        if not catalog.is_file():  # a package could leave a pipe there
            continue
        try:
            listed = json.loads(catalog.read_bytes())["browsers"]
            revisions |= {int(each["revision"]) for each in listed if each["name"].startswith("chromium")}
        except (OSError, ValueError, LookupError, TypeError):
            continue
    return revisions


def _link(browser: str, names: list[str], target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).symlink_to(browser)
