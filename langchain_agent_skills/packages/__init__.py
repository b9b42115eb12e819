"""Python and npm packages: finding out which a run needs, and installing them.

Real installers run inside sandboxes. Each shared set is installed once, into the cache.
Whether a run may have a package is decided in `runs`.
"""

from langchain_agent_skills.packages.cache import INSTALL_TIMEOUT, InstallError
from langchain_agent_skills.packages.declared import declared_packages, granted_packages, wanted_by
from langchain_agent_skills.packages.files import Files
from langchain_agent_skills.packages.gateway import Failure, Gateway, Record
from langchain_agent_skills.packages.index import index_identity
from langchain_agent_skills.packages.installer import Installed, Wanted
from langchain_agent_skills.packages.known import as_listed, for_command, for_module, keys_like
from langchain_agent_skills.packages.needs import Needs, needs_of, unmet_python_versions
from langchain_agent_skills.packages.package import (
    Package,
    Registry,
    as_wanted,
    packages_named,
    parse_package,
    valid_packages,
)
from langchain_agent_skills.packages.programs import (
    Fetcher,
    FetchError,
    Program,
    ProgramDesk,
    known_program,
    known_programs,
    system_package,
)
from langchain_agent_skills.packages.resolving import resolve_npm, resolve_python
from langchain_agent_skills.packages.sets import Sets, fetch_failures, installer_variables, shared_sets
from langchain_agent_skills.packages.survey import survey_skill
from langchain_agent_skills.packages.tools import PROGRAMS, RESOLVER

__all__ = [
    "INSTALL_TIMEOUT",
    "PROGRAMS",
    "RESOLVER",
    "Failure",
    "FetchError",
    "Fetcher",
    "Files",
    "Gateway",
    "InstallError",
    "Installed",
    "Needs",
    "Package",
    "Program",
    "ProgramDesk",
    "Record",
    "Registry",
    "Sets",
    "Wanted",
    "as_listed",
    "as_wanted",
    "declared_packages",
    "fetch_failures",
    "for_command",
    "for_module",
    "granted_packages",
    "index_identity",
    "installer_variables",
    "keys_like",
    "known_program",
    "known_programs",
    "needs_of",
    "packages_named",
    "parse_package",
    "resolve_npm",
    "resolve_python",
    "shared_sets",
    "survey_skill",
    "system_package",
    "unmet_python_versions",
    "valid_packages",
    "wanted_by",
]
