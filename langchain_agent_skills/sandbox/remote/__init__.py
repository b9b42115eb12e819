"""The backend that sends each process, with its files, to a sandbox service."""

from langchain_agent_skills.sandbox.remote.backend import Remote, SandboxBackend

__all__ = ["Remote", "SandboxBackend"]
