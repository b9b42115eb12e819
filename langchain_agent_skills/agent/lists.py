"""The lists that the toolkit returns, which a notebook shows as tables."""

from langchain_agent_skills.skill import Diagnostic, Skill


class SkillList(list[Skill]):
    """A plain list of skills that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import skills_html

        return skills_html(self)


class DiagnosticList(list[Diagnostic]):
    """A plain list of diagnostics that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import diagnostics_html

        return diagnostics_html(self)
