"""Plain values kept in the cache between processes. Losing one only costs time, so nothing here raises."""

import contextlib
import marshal
import os
import sys
import uuid
import zlib
from functools import cache
from pathlib import Path
from typing import Any

_CHECKSUM_BYTES = 4
_PACKAGE = Path(__file__).parent.parent


def load_snapshot(file: Path) -> Any:
    """Return what `save_snapshot` wrote, or None if it is missing, damaged, or the work of other code."""
    try:
        data = memoryview(file.read_bytes())
    except OSError:
        return None
    checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if not content or checksum != _checksum(content):
        return None
    return marshal.loads(content)


def save_snapshot(file: Path, value: Any) -> None:
    """Replace `file` in one step, if the cache can be written. `value` holds built-in types only."""
    draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}")
    with contextlib.suppress(OSError, ValueError):
        # Unlike JSON, marshal writes a value that YAML aliases repeat only once, and it loads several times faster.
        content = marshal.dumps(value)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                stream.writelines([_checksum(content), content])
            os.replace(draft, file)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, _code_version()).to_bytes(_CHECKSUM_BYTES)


@cache
def _code_version() -> int:
    """Tell this Python and this parser from any other, so that an upgrade never serves what old code made."""
    version = zlib.crc32(sys.version.encode())
    # The whole package, because a list of the parser's files would miss one that is moved.
    for file in sorted(_PACKAGE.rglob("*.py")):
        version = zlib.crc32(file.read_bytes(), version)
    return version
