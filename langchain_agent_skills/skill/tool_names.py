"""Which of the application's tools a skill means by a name, which may be spelt for another client."""

from collections import Counter
from collections.abc import Collection, Sequence

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.model import Skill

_MCP = "mcp__"
_LOWER_CASE_BUILT_INS = {
    *("apply_patch", "bash", "edit", "edit_file", "execute", "glob", "grep", "ls", "read", "read_file"),
    *("run_shell_command", "shell", "task", "web_fetch", "web_search", "webfetch", "websearch", "write", "write_file"),
}


def match_tools(written: Sequence[str], passed: Collection[str]) -> dict[str, str]:
    """Return the passed tool's name for each written name that can mean only one."""
    candidates = {name: _candidates(name, passed) for name in written}
    # Two servers may each have a `search`, and nothing tells whose the one that was passed is.
    claims = Counter(tool for name, tools in candidates.items() if name not in passed for tool in tools)
    return {
        name: tools[0]
        for name, tools in candidates.items()
        if name in passed or (len(tools) == 1 and claims[tools[0]] == 1)
    }


def _candidates(name: str, passed: Collection[str]) -> list[str]:
    """MCP adapters name a tool as its server does, or put the server's name first."""
    if name in passed:
        return [name]
    if not name.startswith(_MCP):
        return []
    server, _, tool = name.removeprefix(_MCP).partition("__")
    with_server = [spelling for spelling in (f"{server}_{tool}", f"{server}__{tool}") if spelling in passed]
    return with_server or ([tool] if tool in passed else [])


def unmatched_tools(skill: Skill, passed: Collection[str]) -> list[Diagnostic]:
    """Return a warning for each tool that a skill names and will not get, but for other clients' built-in ones."""
    written = [*skill.included_tools, *(name for name in skill.allowed_tools if not _is_built_in(name))]
    matched = match_tools(written, passed)
    found = []
    for name in dict.fromkeys(written):
        if name in matched:
            continue
        problem = "which matches no tool that was passed"
        fix = "Pass it in SkillToolkit(tools=[...]), unless the agent has it already."
        if candidates := _candidates(name, passed):
            problem = f"and it is not certain that this means {' or '.join(map(repr, candidates))}"
            fix = f"Give the tool that it means the name {name!r}."
        found.append(Diagnostic("warning", f"{skill.name!r} names the tool {name!r}, {problem}.", fix, skill.path))
    return found


def _is_built_in(name: str) -> bool:
    """Guess from the spelling, as in `Read` or `Bash(git:*)`. It only spares a warning."""
    if name.startswith(_MCP):
        return False
    return "(" in name or not name[0].islower() or name in _LOWER_CASE_BUILT_INS
