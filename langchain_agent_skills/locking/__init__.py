"""The lock file, which pins what runs in production.

`file` reads and writes it, `guard` holds a toolkit to it, and `making` works it out and fills the cache from it.
"""

from langchain_agent_skills.locking.file import LockFile, differences, read_lock
from langchain_agent_skills.locking.guard import Guard
from langchain_agent_skills.locking.making import make_lock, sync_cache

__all__ = ["Guard", "LockFile", "differences", "make_lock", "read_lock", "sync_cache"]
