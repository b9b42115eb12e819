"""Installing Python packages with uv. Only wheels are taken, so none of their code runs on the host."""

import configparser
import csv
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from langchain_agent_skills._util.cache import cache_dir
from langchain_agent_skills._util.trees import remove_tree
from langchain_agent_skills.execution.packages.cache import INSTALL_TIMEOUT, Install, InstallError
from langchain_agent_skills.execution.packages.index import constraint_files, index_settings
from langchain_agent_skills.execution.pooled import Emit

_READ_PTH_FILES = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"
_DAMAGED_CACHE = re.compile(r"Failed to (install|read)|wheel is invalid|No such file or directory")


def python_folder(requirements: Sequence[str], emit: Emit, cancelled: threading.Event) -> Path:
    """Return a folder for `PYTHONPATH` that holds these packages."""
    install = Install(", ".join(line.split()[0] for line in requirements), emit, cancelled)
    try:
        constraints = constraint_files()
        pins = [Path(file).read_bytes() for file in constraints if "://" not in file]
    except (OSError, configparser.Error, UnicodeError) as error:
        raise install.failure("pip's configuration file or a constraints file cannot be read.") from error
    identity = (tuple(requirements), pins or constraints, sys.version, sys.executable)
    return install.folder(identity, partial(_fill, install, requirements, constraints))


def _fill(install: Install, requirements: Sequence[str], constraints: list[str], target: Path) -> None:
    install.progress(f"Installing {install.names}\n")
    (target.parent / "uv.toml").touch()  # ends uv's search for a project's settings, which could be a skill's
    (target.parent / "wanted.txt").write_text("\n".join(requirements), "utf-8")
    options = [f"--constraints={file}" for file in constraints]
    try:
        _run_uv(install, target, options)
        is_whole = _has_every_file(target)
    except InstallError as error:
        if not _DAMAGED_CACHE.search(str(error)):
            raise
        is_whole = False
    if not is_whole:  # uv trusts its own cache, from which a cleaner may have taken files
        remove_tree(target)
        _run_uv(install, target, [*options, "--no-cache"])
    _make_like_site_packages(target)


def _run_uv(install: Install, target: Path, more_options: list[str]) -> None:
    import uv

    env, options = index_settings()
    env["TMPDIR"] = str(target.parent)
    if "UV_CACHE_DIR" not in env:
        env["UV_CACHE_DIR"] = str(cache_dir() / "uv")
        _remove_old_downloads(cache_dir() / "uv")
    # Never symbolic links, whatever the user's settings: they would lead to a cache that the run cannot see.
    link_mode = "clone" if sys.platform == "darwin" else "hardlink"
    # A plain folder, unlike a virtual environment, is never started, so no `.pth` file runs on the host.
    argv = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", str(target)]
    argv += ["--only-binary", ":all:", "--compile-bytecode", "--link-mode", link_mode, "--color", "never"]
    argv += [*options, *more_options, "-r", "wanted.txt"]
    downloads = Path(env["UV_CACHE_DIR"])
    of_others = set(downloads.glob(".tmp*"))
    install.run(argv, env, target.parent, lambda: [target.parent, *set(downloads.glob(".tmp*")) - of_others])


def _remove_old_downloads(uv_cache: Path) -> None:
    """Remove what uv was unpacking when it was killed."""
    for folder in uv_cache.glob(".tmp*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > 2 * INSTALL_TIMEOUT:
                remove_tree(folder)


def _has_every_file(target: Path) -> bool:
    for record in target.glob("*.dist-info/RECORD"):
        rows = csv.reader(line[:10_000] for line in record.read_text("utf-8", "replace").splitlines())
        modules = (row[0] for row in rows if row and not row[0].startswith("..") and not row[0].endswith(".pyc"))
        if not all(os.path.lexists(target / name) for name in modules):
            return False
    return True


def _make_like_site_packages(target: Path) -> None:
    """Put a folder on `PYTHONPATH` behind the standard library, and have its `.pth` files read."""
    for entry in list(target.iterdir()):
        if entry.name.removesuffix(".py") in sys.stdlib_module_names:
            entry.rename(entry.with_name(entry.name + ".shadowed"))
        elif entry.suffix == ".pth":
            (target / "sitecustomize.py").unlink(missing_ok=True)  # it may be a hard link into uv's cache
            (target / "sitecustomize.py").write_text(_READ_PTH_FILES, "utf-8")
