"""One run on a remote machine, which needs only Python 3.9. It turns `job.json` and `in.zip` into `out.zip`."""

from __future__ import annotations

import json
import marshal
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from typing import Any

from .output import KEPT_CHARACTERS, Recording, read_note
from .tree import kill_descendants

ROOT = Path(__file__).parent.parent
LEFT_RUNNING = ROOT / "left-running"
WRITABLE = ("workspace", "home", "tmp", "layer")
NO_NETWORK = ["--user", "--map-current-user", "--net"]


def main() -> None:
    """Do the job. The host removes the folder afterwards, unless it has given up waiting."""
    (ROOT / "running").write_text(str(os.getpid()))
    try:
        _do_job()
    finally:
        (ROOT / "running").unlink()
        if (ROOT / "abandoned").exists():
            shutil.rmtree(ROOT, ignore_errors=True)


def _do_job() -> None:
    job = json.loads((ROOT / "job.json").read_bytes())
    (ROOT / "job.json").unlink()  # it holds the secrets
    with zipfile.ZipFile(ROOT / "in.zip") as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, ROOT), (entry.external_attr >> 16) & 0o777 | 0o600)
    for name, target in json.loads((ROOT / "links.json").read_bytes()).items():
        (ROOT / name).symlink_to(target)
    before = _snapshot()
    _make_folders(job)
    result = _install(job) or _run(job)
    after = _snapshot()
    changed = [name for name in after if after[name] != before.get(name)]
    if sum(after[name][0] for name in changed) > job["max_bytes"]:
        result, changed = {"error": "remote_too_large"}, []
    with zipfile.ZipFile(ROOT / "out.part", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("result.json", json.dumps({**result, "deleted": sorted(before.keys() - after.keys())}))
        for name in changed:
            archive.write(ROOT / name, name)
    (ROOT / "out.part").rename(ROOT / "out.zip")


def _snapshot() -> dict[str, tuple[int, int]]:
    found = {}
    for folder in WRITABLE:
        for path in (ROOT / folder).rglob("*"):
            if not path.is_symlink() and (path.is_file() or path.is_dir()):
                state = (path.stat().st_size, path.stat().st_ctime_ns) if path.is_file() else (0, 0)
                found[path.relative_to(ROOT).as_posix()] = state
    return found


def _make_folders(job: dict[str, Any]) -> None:
    for folder in (*WRITABLE, "bin"):
        (ROOT / folder).mkdir(exist_ok=True)
    for name in ("python", "python3"):
        (ROOT / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (ROOT / "bin" / name).chmod(0o755)
    job["env"]["PATH"] += os.pathsep + os.environ.get("PATH", os.defpath)


def _install(job: dict[str, Any]) -> dict[str, Any] | None:
    """Return the result of a job whose packages could not be installed, or None if they were."""
    for argv in job["install"]:
        try:
            done = subprocess.run(argv, cwd=ROOT, capture_output=True, env={**os.environ, "PATH": job["env"]["PATH"]})
        except OSError:
            return {"error": "remote_no_installer", "detail": argv[0]}
        if done.returncode:
            return {"error": "remote_setup_failed", "detail": done.stderr[-2000:].decode(errors="replace")}
    return None


def _without_network() -> list[str]:
    """Return the start of a command line that cuts the network, if this machine allows one."""
    unshare = shutil.which("unshare")
    if unshare and subprocess.run([unshare, *NO_NETWORK, "true"], capture_output=True).returncode == 0:
        return [unshare, *NO_NETWORK]
    return []


def _run(job: dict[str, Any]) -> dict[str, Any]:
    name, *arguments = job["argv"]
    program = shutil.which(name, path=job["env"]["PATH"])
    if program is None:
        return {"error": "remote_no_program", "detail": name}
    confinement = [] if job["network"] else _without_network()
    (ROOT / "settings").write_bytes(marshal.dumps({"left_running": str(LEFT_RUNNING)}))
    supervisor = f"import sys; sys.path.append({str(ROOT)!r}); import standalone.supervisor as s; s.main()"
    argv = [sys.executable, "-I", "-S", "-c", supervisor, str(os.getpid()), str(ROOT / "settings")]
    argv += [*confinement, program, *arguments]
    stdout, stderr = (Recording(KEPT_CHARACTERS, job["secrets"]) for _ in range(2))
    with (ROOT / "stdin").open("rb") as stdin:
        process = subprocess.Popen(
            argv,
            cwd=job["cwd"],
            env=job["env"],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    pairs = ((stdout, process.stdout), (stderr, process.stderr))
    pumps = [threading.Thread(target=Recording.drain, args=pair, daemon=True) for pair in pairs]
    for pump in pumps:
        pump.start()
    deadline = time.monotonic() + job["timeout"]
    while (code := process.poll()) is None and time.monotonic() < deadline and not (ROOT / "cancel").exists():
        time.sleep(0.02)
    while process.poll() is None:
        kill_descendants(process.pid)
        time.sleep(0.02)
    for pump in pumps:
        pump.join(5)
    return {
        "stdout": stdout.for_transfer(),
        "stderr": stderr.for_transfer(),
        "exit_code": code,
        "collected": {name: read_note(str(ROOT), name) for name in job["collect"]},
        "left_running": LEFT_RUNNING.exists(),
    }
