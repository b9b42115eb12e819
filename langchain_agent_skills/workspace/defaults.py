"""Where workspaces are kept when the application does not say, and telling it if they will not last there."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from langchain_agent_skills._util import can_write, existing_spare_folder, has_entries, spare_folder

_NAME = ".skill-workspaces"
_ADVICE = "Set workspace_root= to a folder on a volume, or to a URL such as s3://bucket/agents."
_warnings: dict[Path, str | None] = {}
"""What there is to say of each default root. None once it has been said."""
logger = logging.getLogger("langchain_agent_skills.workspace")


def default_root() -> Path:
    """Return `.skill-workspaces`, or a private temporary folder if that cannot be made. One that has files is kept."""
    usual = Path(_NAME).absolute()
    spare_name = hashlib.sha256(os.fsencode(usual)).hexdigest()[:12] + _NAME
    if not has_entries(usual):
        with suppress(OSError):  # with no folder to write in, skills can still be read
            spare = existing_spare_folder() if can_write(usual) else spare_folder()
            if spare and (has_entries(spare / spare_name) or not can_write(usual)):
                root = spare / spare_name
                said = f"Conversations' files are kept in {root}, because {usual} could not be made."
                _warnings.setdefault(root, f"{said} They will not outlast the container, or a reboot. {_ADVICE}")
                return root
    if not can_write(usual):
        _warnings.setdefault(usual, f"{usual} cannot be written, so scripts cannot run. {_ADVICE}")
    elif _is_containers_own(usual):
        _warnings.setdefault(usual, f"Conversations' files in {usual} will not outlast this container. {_ADVICE}")
    return usual


def warn_once_about(root: Path | str) -> None:
    """Log what is wrong with a default root. This waits for the first workspace, since many agents make none."""
    if isinstance(root, Path) and (warning := _warnings.get(root)):
        _warnings[root] = None
        logger.warning("%s", warning)


def _is_containers_own(folder: Path) -> bool:
    """Tell whether this seems to be a container, with `folder` on no volume."""
    has_marker = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
    if not has_marker and "KUBERNETES_SERVICE_HOST" not in os.environ:
        return False
    return os.stat(folder if folder.exists() else folder.parent).st_dev == os.stat("/").st_dev
