"""What starting a program costs."""

import subprocess
import sys


def test_the_toolkit_and_the_command_line_import_no_library_that_only_some_calls_need():
    program = """if True:
        import sys
        import langchain_agent_skills.cli
        from langchain_agent_skills import SkillToolkit
        print(*sys.modules)
    """
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "langchain_agent_skills.toolkit" in loaded
    assert not {"cryptography", "h11", "deepagents", "tantivy", "mcp", "PIL"}.intersection(loaded)
