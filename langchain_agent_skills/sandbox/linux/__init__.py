"""The backends for Linux. The code that confines and traces a process from inside is in `standalone`."""

from langchain_agent_skills.sandbox.linux.bubblewrap import Bubblewrap
from langchain_agent_skills.sandbox.linux.landlock import Landlock, TracedLandlock

__all__ = ["Bubblewrap", "Landlock", "TracedLandlock"]
