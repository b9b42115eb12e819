"""The stand-ins that a run holds in place of its secrets."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from langchain_agent_skills._util import Host, is_listed
from langchain_agent_skills.sandbox.api import Secret
from langchain_agent_skills.sandbox.proxy.scrubbing import spellings_of

# Scripts often check that a key starts as its vendor's keys do. These beginnings are public.
_VENDOR_PREFIX = re.compile(
    r"sk-(ant-|or-|proj-)?|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|xapp-|hf_|AIza|ntn_|lin_api_"
    r"|tvly-|pplx-|gsk_|xai-|r8_|"
)
_LOGIN_VARIABLE = re.compile(r"(?:.*_)?(?:USER|USER_?NAME|LOGIN|E?MAIL|ACCOUNT|OWNER|ORG)(?:_NAME)?", re.IGNORECASE)
_LOGIN_NAME = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|(?=.{1,20}\Z)[^\W\d]+(?:[. -][^\W\d]+)*\d{0,4}")


@dataclass(frozen=True)
class StandIn:
    """One secret of one run."""

    name: str
    stand_in: str
    hosts: tuple[str, ...]
    value: str = field(repr=False)

    @property
    def is_login_name(self) -> bool:
        """Whether both its variable and its value say so. Such a word occurs in honest data, and is no key."""
        return bool(_LOGIN_VARIABLE.fullmatch(self.name) and _LOGIN_NAME.fullmatch(self.value))


class StandIns:
    """A run's secrets, each with a stand-in that means nothing to any other run."""

    def __init__(self, given: Mapping[str, Secret]) -> None:
        self._secrets = [
            StandIn(name, _new_stand_in(secret.value), secret.hosts, secret.value.strip())  # key files end in newlines
            for name, secret in given.items()
        ]
        self.variables = {secret.name: secret.stand_in for secret in self._secrets}
        keys = [secret for secret in self._secrets if not secret.is_login_name]
        self.spellings = spellings_of({key.value: key.stand_in for key in keys})

    def for_host(self, host: Host) -> list[StandIn]:
        """Return the secrets that were granted for `host`."""
        return [secret for secret in self._secrets if is_listed(host, secret.hosts)]


def _new_stand_in(value: str) -> str:
    """Make one of characters that no URL, JSON or shell escapes, so that it is found wherever the run puts it."""
    prefix = _VENDOR_PREFIX.match(value)
    assert prefix
    return f"{prefix[0]}standin{secrets.token_hex(20)}"
