"""Installing Python packages with uv. Only wheels are taken, so none of their code runs on the host."""

import configparser
import csv
import glob
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from langchain_agent_skills._util import cache_dir, remove_tree
from langchain_agent_skills.packages.cache import INSTALL_TIMEOUT, Install, InstallError
from langchain_agent_skills.packages.index import constraint_files, index_settings
from langchain_agent_skills.packages.package import valid_packages
from langchain_agent_skills.skill import Emit

_READ_PTH_FILES = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"
_COMPILE = (
    "import compileall, re, sys; compileall.compile_dir(sys.argv[1], quiet=2, rx=re.compile('/target/.*/tests/'))"
)
# Instructions often say `PYTHONPATH=scripts python x.py`, which would lose the packages. This puts them back.
_PYTHON = """#!/bin/sh
packages=${0%/bin/*}
case :$PYTHONPATH: in *:"$packages":*) ;; *) export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$packages";; esac
exec "$(PATH=$PATH:; PATH=${PATH##*"$packages/bin":}; PATH=${PATH%:}; command -v "${0##*/}")" "$@"
"""
_DAMAGED_CACHE = re.compile(r"Failed to (install|read)|wheel is invalid|No such file or directory")


def python_folder(requirements: Sequence[str], emit: Emit, cancelled: threading.Event) -> Path:
    """Return a folder for `PYTHONPATH` that holds these packages."""
    names = ", ".join(line.split()[0] for line in requirements)
    install = Install(names, emit, cancelled, valid_packages("python", requirements))
    try:
        constraints = constraint_files()
        pins = [Path(file).read_bytes() for file in constraints if "://" not in file]
    except (OSError, configparser.Error, UnicodeError) as error:
        raise install.failure("pip's configuration file or a constraints file cannot be read.") from error
    identity = (tuple(requirements), pins or constraints, sys.version, sys.executable, _PYTHON)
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
        if not _DAMAGED_CACHE.search(error.cause):
            raise
        is_whole = False
    if not is_whole:  # uv trusts its own cache, from which a cleaner may have taken files
        remove_tree(target)
        _run_uv(install, target, [*options, "--no-cache"])
    _make_like_site_packages(target)
    _compile(install, target)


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
    argv += ["--only-binary", ":all:", "--link-mode", link_mode, "--color", "never"]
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
    names = (name for info in target.glob("*.dist-info") for name in _files_of(info))
    return all(os.path.lexists(target / name) for name in names)


def _files_of(info: Path) -> list[str]:
    """Return the files that a package's `.dist-info` folder lists, as far as they lie beside it."""
    try:
        rows = csv.reader((info / "RECORD").read_text("utf-8", "replace").splitlines())
        names = [row[0] for row in rows if row]
    except (FileNotFoundError, csv.Error):
        return []
    return [name for name in names if not re.search(r"^/|\.\.|\0|\.pyc$", name)]


def _compile(install: Install, target: Path) -> None:
    """Write the bytecode that a run cannot. That is most of an install's time, so an earlier set's is shared."""
    for shipped in list(target.rglob("__pycache__")):  # only our own is fit to share, since a wheel's can be anything
        remove_tree(shipped)
    for info in target.glob("*.dist-info"):
        earlier = next((cache_dir() / "packages").glob(f"*/{glob.escape(info.name)}"), None)
        if earlier:
            _share_bytecode([Path(name) for name in _files_of(info) if name.endswith(".py")], earlier.parent, target)
    argv = [sys.executable, "-I", "-S", "-Wignore", "-c", _COMPILE, str(target)]
    install.run(argv, os.environ, target.parent, watched=list)


def _share_bytecode(modules: list[Path], earlier: Path, target: Path) -> None:
    for module in modules:
        compiled = module.parent / "__pycache__" / f"{module.stem}.{sys.implementation.cache_tag}.pyc"
        with suppress(OSError):
            if (earlier / module).samefile(target / module):  # another package of that set may have replaced it
                (target / compiled.parent).mkdir(exist_ok=True)
                os.link(earlier / compiled, target / compiled)


def _make_like_site_packages(target: Path) -> None:
    """Put a folder on `PYTHONPATH` behind the standard library, have its `.pth` files read, and keep it there."""
    for entry in list(target.iterdir()):
        if entry.name.removesuffix(".py") in sys.stdlib_module_names:
            entry.rename(entry.with_name(entry.name + ".shadowed"))
        elif entry.suffix == ".pth":
            (target / "sitecustomize.py").unlink(missing_ok=True)  # it may be a hard link into uv's cache
            (target / "sitecustomize.py").write_text(_READ_PTH_FILES, "utf-8")
    (target / "bin").mkdir(exist_ok=True)
    for program in (target / "bin/python", target / "bin/python3"):
        program.unlink(missing_ok=True)
        program.write_bytes(_PYTHON.encode())
        program.chmod(0o755)
