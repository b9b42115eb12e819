"""The only way from a run's installers to the user's package indexes: read-only, and for allowed names alone.

Read `service` first, then `decisions`. `python` and `npm` speak each registry's protocol, and `downloads` fetches.
"""

from langchain_agent_skills.packages.gateway.decisions import Failure, Record
from langchain_agent_skills.packages.gateway.service import Gateway

__all__ = ["Failure", "Gateway", "Record"]
