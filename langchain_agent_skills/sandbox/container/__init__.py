"""Processes in containers, through the `docker` or `podman` command.

`backend` runs a process, `berths` keeps a conversation's containers, `engine` starts one, and `mounts` says what it
sees. Inside is `standalone.keeper`, at the other end of a pipe of `standalone.frames`.
"""

from langchain_agent_skills.sandbox.container.backend import DEFAULT_IMAGE, Containers

__all__ = ["DEFAULT_IMAGE", "Containers"]
