"""What the model is told about one skill once it is loaded."""

import html
import json
import re
import weakref

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills._util.content import page, sendable
from langchain_agent_skills.prompts.catalog import escape
from langchain_agent_skills.skill.files import is_script
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.placeholders import SKILL_DIR_PLACEHOLDER
from langchain_agent_skills.skill.usage import Usage

WHOLE_BODY_CHARACTERS = 50_000
LISTED_FILES = 100
_PLACEHOLDER = re.compile(
    rf"(?i:{SKILL_DIR_PLACEHOLDER.pattern})|(\$ARGUMENTS\b(?:\[(\d{{1,3}})\])?|\$\{{ARGUMENTS\}})"
)
_TAG = re.compile(r"<(?=/?\s*skill_instructions)", re.IGNORECASE)

# A skill's files are listed once, so that text which is sent with every model call stays the same.
_files: weakref.WeakKeyDictionary[Skill, list[str]] = weakref.WeakKeyDictionary()


async def filled_instructions(skill: Skill, arguments: str | None = None) -> str:
    """The instructions with their placeholders filled. Nothing in them, or in `arguments`, is ever executed."""

    def fill(match: re.Match[str]) -> str:
        if not match[1]:
            return str(skill.path or ".")
        if arguments is None:
            return "(the details in the user's request)"
        return "".join(arguments.split()[int(match[2]) :][:1]) if match[2] else arguments

    return _TAG.sub("&lt;", _PLACEHOLDER.sub(fill, await call_maybe_async(skill.read_instructions)))


async def render_skill(skill: Skill, arguments: str | None = None, *, fresh: bool = False) -> str:
    """The instructions, then the resources and scripts that go with them."""
    if fresh or skill not in _files:
        _files[skill] = [name for name in await call_maybe_async(skill.list_files) if name.lower() != "skill.md"]
    files, packages = _files[skill], skill.grant.packages
    how = 'Call read_skill_resource for "SKILL.md"'
    body = page(await filled_instructions(skill, arguments), size=WHOLE_BODY_CHARACTERS, how=how)
    origin = f' origin="{html.escape(skill.origin)}"' if skill.origin else ""
    resources = [_described(name, value) for name, value in skill.resources.items()]
    scripts = [_described(script.usage, script) for script in skill.scripts.values()]
    parts = [
        f'<skill_instructions name="{html.escape(skill.name)}"{origin}>\n{body}\n</skill_instructions>',
        file_list("Resources, for read_skill_resource:", resources + [name for name in files if not is_script(name)]),
        file_list("Scripts, for run_skill_script:", scripts + [name for name in files if is_script(name)]),
        f"Python packages provided, so do not install them: {', '.join(packages)}" if packages else "",
    ]
    return sendable("\n".join(filter(None, parts)))


def script_call(skill_name: str, script_name: str, usage: Usage | None) -> str:
    """The shortest call that the script accepts, ready to copy."""
    arguments = {"skill_name": skill_name, "script_name": script_name, "args": usage.example if usage else []}
    return json.dumps({"name": "run_skill_script", "arguments": arguments}, ensure_ascii=False)


def file_list(title: str, names: list[str]) -> str:
    """A capped list, with the cut marked."""
    lines = ["- " + _TAG.sub("&lt;", name if name.isprintable() else escape(name)) for name in names[:LISTED_FILES]]
    if rest := names[LISTED_FILES:]:
        folders = list(dict.fromkeys(escape(name.rpartition("/")[0] or ".") + "/" for name in rest))
        lines.append(f"[{len(rest)} more, under {', '.join(folders[:20])}. Read a folder to list it.]")
    return "\n".join([title, *lines]) if lines else ""


def _described(label: str, value: object) -> str:
    return f"{label}: {value.description}" if isinstance(value, SkillFunction) and value.description else label
