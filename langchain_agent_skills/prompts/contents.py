"""What loading tells of a skill's files: small resources whole, other resources by name, and each script's call."""

import html
import json
import posixpath
import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from langchain_agent_skills.prompts.usage import function_call, one_line, script_entry
from langchain_agent_skills.skill import Script, Skill, SkillFunction, Usage, is_script, read_script, usage_from_mention

INLINED_FILE_BYTES = 1_000
INLINED_BYTES = 3_000
LISTED_FILES = 100
LISTED_OF_A_KIND = 12
READ_SCRIPTS = 40
READ_SCRIPT_BYTES = 600_000
USAGE_CHARACTERS = 6_000

_DOCUMENTS = (".md", ".mdx", ".txt", ".rst")
_TEST = re.compile(r"(?:^|/)(?:tests?/|__tests__/|test_[^/]*$|conftest\.py$)|[._]test\.\w+$")
# A model could take sample data for the user's own.
_NOT_INLINED = re.compile(r"^(?:assets|evals|tests?|fixtures)/(?!.*\.md$)|sample|example|licen[cs]e", re.IGNORECASE)
_TAG = re.compile(r"<(?=/?\s{0,20}skill_resource)", re.IGNORECASE)


def describe_contents(skill: Skill, files: list[str], instructions: str, is_plain: bool) -> list[str]:
    """Return the lines that follow a skill's instructions. It blocks.

    Args:
        skill: The skill.
        files: The names of the files in its folder.
        instructions: Its instructions. The files that they point to come first, and are never left out.
        is_plain: Whether the model needs no calls to copy.
    """
    files = [name for name in files if name.lower() != "skill.md"]
    named = _pointed_to([*skill.resources, *files], instructions)
    files = [name for name in files if name in named or not name.startswith("evals/")]  # the author's tests
    files.sort(key=lambda name: name not in named)
    # What a lazy source happens to have fetched differs between workers, and loading must fetch no more.
    folder = skill.path if type(skill).fetch is Skill.fetch else None

    code = [name for name in files if is_script(name) or name.endswith("__init__.py")]
    candidates = [name for name in code if is_script(name) and (name in named or not _TEST.search(name))]
    scripts = _entry_scripts(folder, candidates, instructions)
    modules = set(code) - scripts.keys()
    resources = [name for name in dict.fromkeys([*skill.resources, *files]) if name not in scripts]
    inlined = _inlined(skill, folder, [name for name in resources if name in named and name not in modules])

    lines = []
    for name, text in inlined.items():
        lines.append(f'<skill_resource name="{html.escape(name)}">\n{_TAG.sub("&lt;", text)}\n</skill_resource>')
    resources = [name for name in resources if name not in inlined]
    if listed := _resource_lines(skill, resources, named, modules):
        lines += ["Resources, for read_skill_resource:", *listed]
    unread = [name for name in resources if name in named and name not in modules]
    next_steps = []
    if unread and not is_plain:
        call = {"name": "read_skill_resource", "arguments": {"skill_name": skill.name, "resource_name": unread[0]}}
        lines.append(f"  {json.dumps(call, ensure_ascii=False)}")
        next_steps.append("read a resource")
    if listed := _script_lines(skill, scripts, named, is_plain):
        lines += ["Scripts, for run_skill_script. Put real values in place of each <...>:", *listed]
        next_steps.append("run a script")
    # Without this, a small model takes the instructions for work that is done, and makes up the result.
    if next_steps and not is_plain:
        lines.append(f"Now take the next step. To {' or '.join(next_steps)}, reply with the tool call only.")
    return lines


def inlined_in(rendered: str) -> list[str]:
    """Return the names of the resources that a rendered skill holds whole."""
    contents = rendered.rpartition("</skill_instructions>")[2]
    return [html.unescape(name) for name in re.findall(r'^<skill_resource name="([^"]*)">$', contents, re.MULTILINE)]


def _pointed_to(names: list[str], instructions: str) -> set[str]:
    """The files that the text names: by path, or by a last part that only one of them has, in any letter case."""
    words = {word.rstrip(".") for word in re.findall(r"[a-z0-9_.-]+", instructions.lower())}
    last_parts = Counter(posixpath.basename(name).lower() for name in names)
    text = instructions.lower()

    def is_named(name: str) -> bool:
        last = posixpath.basename(name)
        if last not in words and re.fullmatch(r"[a-z0-9_.-]+", last):
            return False
        return name in text or (last_parts[last] == 1 and "." in last and last in text)

    return {name for name in names if is_named(name.lower())}


def _entry_scripts(folder: Path | None, names: list[str], instructions: str) -> dict[str, Usage | None]:
    """The usage of each script that is no library: from its source, or else as the instructions call it."""
    scripts: dict[str, Usage | None] = dict.fromkeys(names)
    left = READ_SCRIPT_BYTES
    for name in names[:READ_SCRIPTS]:
        script = read_script(folder / name) if folder and left > 0 else Script()
        left -= script.size
        scripts[name] = script.usage or usage_from_mention(instructions, posixpath.basename(name))
        if script.is_library:
            del scripts[name]
    return scripts


def _inlined(skill: Skill, folder: Path | None, names: list[str]) -> dict[str, str]:
    texts, left = {}, INLINED_BYTES
    for name in names[:LISTED_FILES]:
        text = "" if _NOT_INLINED.search(name) else _small_text(skill, folder, name)
        if text and len(text.encode()) <= left:
            texts[name] = text
            left -= len(text.encode())
    return texts


def _small_text(skill: Skill, folder: Path | None, name: str) -> str:
    """A fixed resource's text if it is small and UTF-8, or else an empty string."""
    content = skill.resources.get(name)
    try:
        if content is None and folder:
            with (folder / name).open("rb") as file:
                content = file.read(INLINED_FILE_BYTES + 1)
        if isinstance(content, str):
            content = content[: INLINED_FILE_BYTES + 1].encode()
        if not isinstance(content, bytes) or len(content) > INLINED_FILE_BYTES:
            return ""
        text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig")).strip("\n")
    except (OSError, UnicodeError):
        return ""
    return "" if text.startswith("%PDF") or re.search(r"[\x00-\x08]", text) else text


def _resource_lines(skill: Skill, names: list[str], named: set[str], modules: set[str]) -> list[str]:
    """Names, except that modules, and many files of one kind, are only counted unless the instructions name them."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for name in names:
        suffix = PurePosixPath(name).suffix.lower()
        if name in named or name in skill.resources or suffix in _DOCUMENTS:
            continue
        kinds["supporting code" if name in modules else suffix or "other"].append(name)
    counted = {kind: files for kind, files in kinds.items() if files[0] in modules or len(files) > LISTED_OF_A_KIND}
    left_out = set[str]().union(*counted.values())

    listed = [name for name in names if name not in left_out]
    lines = [f"- {_described(name, skill.resources.get(name))}" for name in listed[:LISTED_FILES]]
    for kind, files in list(counted.items())[:LISTED_FILES]:
        folder = posixpath.commonpath([posixpath.dirname(name) for name in files]) or "."
        place = "the skill's own folder" if folder == "." else "a folder"
        lines.append(f"- {one_line(folder)}/ ({place}; {one_line(kind)} files: {len(files)})")
    return lines + _cut_mark(listed[LISTED_FILES:])


def _script_lines(skill: Skill, scripts: dict[str, Usage | None], named: set[str], is_plain: bool) -> list[str]:
    lines = []
    for function in skill.scripts.values():
        lines += [f"- {_described(function.usage, function)}", f"  {function_call(skill.name, function, is_plain)}"]
    left = USAGE_CHARACTERS
    has_main_scripts = not named.isdisjoint(scripts)
    for name, usage in list(scripts.items())[:LISTED_FILES]:
        entry = script_entry(skill.name, name, usage, is_plain)
        if len("".join(entry)) > left or (has_main_scripts and name not in named):
            entry = entry[:2]
        if len("".join(entry)) > left:
            entry = script_entry(skill.name, name, None, is_plain)
        lines += entry
        left -= len("".join(entry))
    return lines + _cut_mark(list(scripts)[LISTED_FILES:])


def _cut_mark(rest: list[str]) -> list[str]:
    if not rest:
        return []
    folders = list(dict.fromkeys(one_line(posixpath.dirname(name) or ".") + "/" for name in rest))
    return [f"[{len(rest)} more, under {', '.join(folders[:20])}. Read a folder to list it.]"]


def _described(label: str, value: object) -> str:
    if isinstance(value, SkillFunction) and value.description:
        label = f"{label}: {value.description}"
    return label if label.isprintable() else " ".join(label.split())
