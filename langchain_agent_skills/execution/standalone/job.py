"""One run on a remote machine, which needs only Python 3.9. It turns `job.json` and `in.zip` into `out.zip`."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from typing import Any

from .output import Capture
from .tree import kill_descendants

ROOT = Path(__file__).parent.parent
NO_NETWORK = ["unshare", "--user", "--map-current-user", "--net"]


def main() -> None:
    job = json.loads((ROOT / "job.json").read_bytes())
    (ROOT / "job.json").unlink()  # it holds the secrets
    with zipfile.ZipFile(ROOT / "in.zip") as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, ROOT), (entry.external_attr >> 16) & 0o777 | 0o600)
    before = _snapshot()
    result = _prepare(job) or _run(job)
    after = _snapshot()
    changed = [name for name in after if after[name] != before.get(name)]
    if sum(after[name][0] for name in changed) > job["max_bytes"]:
        result, changed = {"error": "The run's files are over the limit set by RemoteRunner(max_transfer_mb=...)."}, []
    with zipfile.ZipFile(ROOT / "out.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("result.json", json.dumps({**result, "deleted": sorted(before.keys() - after.keys())}))
        for name in changed:
            archive.write(ROOT / name, name)


def _snapshot() -> dict[str, tuple[int, int]]:
    found = {}
    for path in (ROOT / "workspace").rglob("*"):
        if not path.is_symlink() and (path.is_file() or path.is_dir()):
            state = (path.stat().st_size, path.stat().st_ctime_ns) if path.is_file() else (0, 0)
            found[path.relative_to(ROOT).as_posix()] = state
    return found


def _prepare(job: dict[str, Any]) -> dict[str, Any]:
    for folder in ("tmp", "bin"):
        (ROOT / folder).mkdir()
    for name in ("python", "python3"):
        (ROOT / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (ROOT / "bin" / name).chmod(0o755)
    job["env"].setdefault("PATH", f"{ROOT}/bin:{ROOT}/packages/bin:{os.environ.get('PATH', os.defpath)}")
    program = shutil.which(job["argv"][0], path=job["env"]["PATH"])
    if program is None:
        return {"error": f"The run needs {job['argv'][0]}, which is not installed in the remote sandbox."}
    job["argv"][0] = program
    if job["packages"]:
        (ROOT / "wanted.txt").write_text("\n".join(job["packages"]))
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:", "--target", "packages"]
        done = subprocess.run([*pip, "-r", "wanted.txt"], cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            return {"error": f"Could not install packages in the remote sandbox: {done.stderr[-2000:]}"}
    if not job["network"] and shutil.which("unshare"):
        works = subprocess.run([*NO_NETWORK, "true"], capture_output=True).returncode == 0
        job["argv"] = [str(shutil.which("unshare")), *NO_NETWORK[1:], *job["argv"]] if works else job["argv"]
    return {}


def _run(job: dict[str, Any]) -> dict[str, Any]:
    supervisor = f"import sys; sys.path.append({str(ROOT)!r}); import standalone.supervisor as s; s.main()"
    argv = [sys.executable, "-I", "-S", "-c", supervisor, str(os.getpid()), "", *job["argv"]]
    stdout, stderr = (Capture(job["max_output"], job["secrets"]) for _ in range(2))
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
    pumps = [threading.Thread(target=Capture.drain, args=pair, daemon=True) for pair in pairs]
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
    return {"stdout": stdout.finish(), "stderr": stderr.finish(), "exit_code": code}
