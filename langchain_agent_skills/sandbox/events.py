"""What happens in a sandbox, and what goes wrong, as data. Whoever opened the sandbox finds the words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from langchain_agent_skills.errors import SkillError

Failure = Literal[
    "no_sandbox",
    "no_host_lists",
    "not_interactive",
    "cancelled",
    "cannot_start",
    "no_program",
    "sees_other_sandboxes",
    "too_many_rules",
    "container_failed",
    "cannot_hide",
    "not_from_windows",
    "remote_failed",
    "remote_no_upload",
    "remote_no_python",
    "remote_no_result",
    "remote_no_download",
    "remote_no_program",
    "remote_setup_failed",
    "remote_no_installer",
    "remote_too_large",
    "remote_path_leads_out",
]
Cause = Literal[
    "not_listed",
    "private_address",
    "too_many_connections",
    "no_place",
    "not_http",
    "no_login",
    "not_a_url",
    "nested_tunnel",
    "not_a_host",
    "other_host",
    "untrusted",
    "no_handshake",
    "name_not_found",
    "no_connection",
    "upstream_not_valid",
    "upstream_silent",
    "upstream_refused",
    "websocket",
    "secret_has_line_break",
    "secret_in_plain_http",
    "no_valid_reply",
    "unknown_encoding",
]


class SandboxError(SkillError):
    """A process could not be run, for this `reason` and with these `details`."""

    def __init__(self, reason: Failure, **details: Any) -> None:
        super().__init__(reason)
        self.reason = reason
        self.details = details


@dataclass(frozen=True)
class LimitReached:
    """The process was stopped at a limit, which is in bytes or else a number of processes."""

    resource: Literal["memory", "container_memory", "processes", "disk"]
    limit: int


@dataclass(frozen=True)
class DiskFull:
    """Its folders held `limit` bytes or more when it ended, so a file may be cut short."""

    limit: int


@dataclass(frozen=True)
class LeftRunning:
    """It left other processes running, which were ended."""


@dataclass(frozen=True)
class HostRefused:
    """It tried to reach a host that it may not, here spelt as a policy would list it."""

    host: str


@dataclass(frozen=True)
class RequestRefused:
    """The proxy did not carry a request. Among the `details`, a `host` of None is the application's own proxy."""

    cause: Cause
    details: Mapping[str, object]


@dataclass(frozen=True)
class ReplyChanged:
    """The proxy took a secret out of a reply from `host`."""

    host: str


Event = LimitReached | DiskFull | LeftRunning | HostRefused | RequestRefused | ReplyChanged
