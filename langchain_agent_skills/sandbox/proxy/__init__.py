"""The way out of a run. It enforces the list of hosts, swaps stand-ins for secrets, and answers for services.

Read `server`, `session` and `relay` first: a run's proxy, one connection to it, and one request on that.
"""

from langchain_agent_skills.sandbox.proxy.server import Proxy, open_proxy

__all__ = ["Proxy", "open_proxy"]
