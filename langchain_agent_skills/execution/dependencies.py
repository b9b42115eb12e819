"""Installs a run's packages once, as wheels, into a folder named after the requirements."""

import configparser
import hashlib
import logging
import re
import shutil
import sys
import threading
from pathlib import Path

from langchain_agent_skills._util.cache import cache_dir
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.index import index_settings
from langchain_agent_skills.execution.pooled import Emit
from langchain_agent_skills.execution.process import Launch, run_process, supervised
from langchain_agent_skills.execution.standalone.output import Capture

INSTALL_TIMEOUT = 900
_READ_PTH_FILES = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"
logger = logging.getLogger(__name__)


def installed(requirements: list[str], emit: Emit, cancelled: threading.Event) -> Path | None:
    """Return the folder that holds these packages, installing them if no thread or process has yet."""
    if not requirements:
        return None
    key = hashlib.sha256(repr((requirements, sys.version, sys.executable)).encode()).hexdigest()[:32]
    folder = cache_dir() / "packages" / key
    if folder.is_dir():
        return folder
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_suffix(".lock"))
    while not folder.is_dir():
        if cancelled.is_set():
            raise SkillError("The run was cancelled.")
        try:
            with lock.acquire(timeout=0.2):
                if not folder.is_dir():
                    _install(requirements, folder, emit, cancelled)
        except filelock.Timeout:
            continue
    return folder


def _install(requirements: list[str], folder: Path, emit: Emit, cancelled: threading.Event) -> None:
    import uv

    def progress(text: str) -> None:
        logger.info("%s", _without_credentials(text).rstrip())
        emit("progress", _without_credentials(text))

    names = ", ".join(line.split()[0] for line in requirements)
    progress(f"Installing {names}\n")
    try:
        env, options = index_settings()
    except (configparser.Error, UnicodeError) as error:
        raise SkillError(f"Could not install {names}: pip's configuration file is not valid.") from error
    staging = folder.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)  # left by a host that was killed
    (target := staging / "target").mkdir(parents=True)
    try:
        (staging / "uv.toml").touch()  # ends uv's search for a project's settings, which could be a skill's
        (staging / "wanted.txt").write_text("\n".join(requirements), "utf-8")
        # A plain folder, unlike a virtual environment, is never started, so no `.pth` file runs on the host.
        argv = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", str(target), *options]
        argv += ["--only-binary", ":all:", "--compile-bytecode", "--color", "never", "-r", "wanted.txt"]
        env.setdefault("UV_CACHE_DIR", str(cache_dir() / "uv"))
        stdout, stderr = Capture(3000, emit=progress), Capture(3000, emit=progress)
        launch = Launch(supervised(argv), env, staging)
        code = run_process(launch, stdout, stderr, timeout=INSTALL_TIMEOUT, should_stop=lambda _: cancelled.is_set())
        if code != 0:
            cause = f"it took over {INSTALL_TIMEOUT} seconds" if code is None else stderr.finish().strip()
            raise SkillError(f"Could not install {names} as wheels: {_without_credentials(cause)}")
        _finish(target)
        target.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _finish(target: Path) -> None:
    """Make a folder on PYTHONPATH behave like site-packages: behind the standard library, with `.pth` files read."""
    for entry in list(target.iterdir()):
        if entry.name.removesuffix(".py") in sys.stdlib_module_names:
            entry.rename(entry.with_name(entry.name + ".shadowed"))
        elif entry.suffix == ".pth":
            (target / "sitecustomize.py").unlink(missing_ok=True)  # it may be a hard link into uv's cache
            (target / "sitecustomize.py").write_text(_READ_PTH_FILES, "utf-8")


def _without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s@]+@", "://", text)
