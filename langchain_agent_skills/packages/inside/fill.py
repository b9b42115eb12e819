"""Fills a set of Python packages, in a sandbox of its own. Its arguments are the folder and the installer's command."""

import compileall
import re
import subprocess
import sys
from pathlib import Path

# The second form is for a path that is too long for the first, or has a space.
_SHEBANG = re.compile(rb"\A#!(/bin/sh\n'''exec' [^\n]*\n' '''|[^\n]*python[^\n]*)\n")


def main(target: Path, installer: list[str]) -> None:
    """Install, and then do what a run cannot do in a folder that it only reads."""
    if code := subprocess.call(installer):
        sys.exit(code)
    for program in target.glob("bin/*"):
        if program.is_file():  # only the Python of the run's environment finds the set
            program.write_bytes(_SHEBANG.sub(b"#!/usr/bin/env python3\n", program.read_bytes()))
    compileall.compile_dir(target, quiet=2, rx=re.compile(re.escape(str(target)) + "/.*/tests/"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
