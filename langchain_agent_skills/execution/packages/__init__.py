"""Python and npm packages: finding out which a run needs, and installing them."""

from langchain_agent_skills.execution.packages.cache import INSTALL_TIMEOUT, InstallError
from langchain_agent_skills.execution.packages.declared import wanted_by
from langchain_agent_skills.execution.packages.local import LocalInstaller

__all__ = ["INSTALL_TIMEOUT", "InstallError", "LocalInstaller", "wanted_by"]
