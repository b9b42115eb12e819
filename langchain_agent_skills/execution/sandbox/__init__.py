"""The default runner, and the operating systems' means of confinement behind it."""

from langchain_agent_skills.execution.sandbox.runner import SandboxReport, SandboxRunner

__all__ = ["SandboxReport", "SandboxRunner"]
