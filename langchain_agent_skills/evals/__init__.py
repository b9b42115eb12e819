"""Does a skill help, and is it picked?

`evaluate_skill` runs a skill's cases with it and without it, and grades them. `model_pick` asks which skill a model
turns to for a request.
"""

from langchain_agent_skills.evals.picks import model_pick, read_requests
from langchain_agent_skills.evals.results import EvalReport, Grade, Measure, Spread, Trial
from langchain_agent_skills.evals.run import DEFAULT_MAX_CALLS, aevaluate_skill, evaluate_skill
from langchain_agent_skills.evals.triggers import Triggers, read_triggers

__all__ = [
    "DEFAULT_MAX_CALLS",
    "EvalReport",
    "Grade",
    "Measure",
    "Spread",
    "Trial",
    "Triggers",
    "aevaluate_skill",
    "evaluate_skill",
    "model_pick",
    "read_requests",
    "read_triggers",
]
