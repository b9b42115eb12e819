"""Passes each request to the registry that it is for, and turns what goes wrong into an answer and a record."""

from pathlib import Path

from langchain_agent_skills._util import Host
from langchain_agent_skills.packages.gateway.decisions import Decisions, Once, Refused, Unavailable
from langchain_agent_skills.packages.gateway.downloads import host_of
from langchain_agent_skills.packages.gateway.locks import Locks
from langchain_agent_skills.packages.gateway.npm import NpmFront
from langchain_agent_skills.packages.gateway.python import PythonFront
from langchain_agent_skills.packages.gateway.variables import LOCAL, Settings
from langchain_agent_skills.sandbox import Answer

# No installer tries again after one of these.
_FORBIDDEN, _NOT_FOUND, _FAILED_DEPENDENCY = 403, 404, 424


class Fronts:
    """The registries of one run."""

    def __init__(self, settings: Settings, decisions: Decisions, projects: tuple[Path, ...]) -> None:
        self._decisions = decisions
        self._locks = Locks(projects)
        self._locked_hosts = Once()
        self._fronts = (PythonFront(settings, decisions, self._locks), NpmFront(settings.npm, decisions, self._locks))

    def stands_at(self, host: Host) -> bool:
        if host == host_of(LOCAL) or any(host in front.hosts for front in self._fronts):
            return True
        # A lock file's word gets a request looked at, and no more.
        return self._locked_hosts.get(host, lambda: host in self._locks.hosts())

    def answer(self, url: str, accept: str) -> Answer | None:
        for front in self._fronts:
            name = front.name_in(url)
            if name is None:
                continue
            try:
                answer = front.answer(name, url, accept)
            except Refused:
                self._decisions.refuse(front.registry, name)
                return Answer(_FORBIDDEN, f"{name} is not allowed\n".encode())
            except Unavailable as error:
                self._decisions.fail(front.registry, name, error)
                return Answer(_NOT_FOUND if error.cause == "not_found" else _FAILED_DEPENDENCY, error.cause.encode())
            if answer:
                self._decisions.serve(front.registry, name)
                return answer
        return self._fronts[0].own_page(url)
