"""Does a skill help? Its cases are run with it and without it, and graded."""

from langchain_agent_skills.evals.results import EvalReport, Grade, Spread, Trial
from langchain_agent_skills.evals.run import aevaluate_skill, evaluate_skill

__all__ = ["EvalReport", "Grade", "Spread", "Trial", "aevaluate_skill", "evaluate_skill"]
