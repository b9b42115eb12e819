"""Where downloaded skills, installed packages and vectors are kept."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """Return the one cache folder, which may not exist yet. No script can write in it."""
    chosen = os.environ.get("LANGCHAIN_AGENT_SKILLS_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("langchain-agent-skills")
