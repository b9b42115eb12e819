"""System programs, such as pandoc or ffmpeg, fetched from conda-forge when a run first calls them.

`known` lists them, `store` keeps them, and `desk` answers the launchers that stand for them in a run.
Whether a run may have a program is decided in `runs`.
"""

from langchain_agent_skills.packages.programs.desk import ProgramDesk
from langchain_agent_skills.packages.programs.known import Program, known_program, known_programs, system_package
from langchain_agent_skills.packages.programs.store import Fetcher, FetchError

__all__ = ["FetchError", "Fetcher", "Program", "ProgramDesk", "known_program", "known_programs", "system_package"]
