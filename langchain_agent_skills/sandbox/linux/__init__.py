"""The backends for Linux. The code that confines and traces a process from inside is in `standalone`."""

from langchain_agent_skills.sandbox.linux.bubblewrap import Bubblewrap
from langchain_agent_skills.sandbox.linux.landlock import Landlock, TracedLandlock
from langchain_agent_skills.sandbox.linux.mounts import make_way, tops_in_tmp
from langchain_agent_skills.sandbox.linux.seccomp import namespaces_filter

__all__ = ["Bubblewrap", "Landlock", "TracedLandlock", "make_way", "namespaces_filter", "tops_in_tmp"]
