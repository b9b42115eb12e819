"""Stands in for a model when no key is set. Whatever is asked, it converts a distance and calls each tool once."""

import re

from langchain_agent_skills.testing import tool_call

NOTICE = "This model is scripted, not an LLM. Set OPENAI_API_KEY for a real one."


def next_step(messages):
    last = messages[-1]
    if last.type != "tool":
        return tool_call("search_skills", query="convert miles to kilometers")
    match last.name:
        case "search_skills" if found := re.match(r"- ([\w-]+):", last.text):
            return tool_call("load_skill", skill_name=found[1])
        case "load_skill":
            table = "references/conversion-table.md"
            return tool_call("read_skill_resource", skill_name="unit-converter", resource_name=table)
        case "read_skill_resource" if found := re.search(r"miles +\| kilometers +\| ([\d.]+)", last.text):
            args = ["--value", "26.2", "--factor", found[1]]
            return tool_call("run_skill_script", skill_name="unit-converter", script_name="convert.py", args=args)
        case "run_skill_script" if found := re.search(r'"result": ([\d.]+)', last.text):
            return tool_call("write_workspace_file", path="answer.txt", content=f"A marathon is {found[1]} km.")
        case "write_workspace_file":
            return tool_call("edit_workspace_file", path="answer.txt", old_text="km", new_text="kilometers")
        case "edit_workspace_file":
            return tool_call("run_workspace_command", command="cp answer.txt copy.txt")
        case "run_workspace_command" if last.status == "success":
            return tool_call("read_workspace_file", path="copy.txt")
    return f"{last.text}\n\n{NOTICE}"
