"""What starting a program costs."""

import shutil
import subprocess
import sys

import pytest

from langchain_agent_skills import sandbox, sources
from tests.support import write_skill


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


@pytest.mark.parametrize("command", ["list", "validate"])
@pytest.mark.parametrize("source", ["tidy", "tidy.zip"])
def test_list_and_validate_import_no_agent_and_no_sandbox(tmp_path, command, source):
    write_skill(tmp_path / "tidy", files={"scripts/go.py": "import yaml", "requirements.txt": "pyyaml"})
    shutil.make_archive(tmp_path / "tidy", "zip", tmp_path, "tidy")
    program = """if True:
        import sys
        from langchain_agent_skills.cli import main
        try:
            main()
        finally:
            print(*sys.modules, file=sys.stderr)
    """
    done = subprocess.run([sys.executable, "-c", program, command, tmp_path / source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("tidy\t" if command == "list" else "1 of 1 valid.")
    loaded = {name.removeprefix("langchain_agent_skills.") for name in done.stderr.split()}
    assert "sources" in loaded
    backends = {f"sandbox.{name}" for name in ("confined", "container", "linux", "local", "remote", "seatbelt")}
    assert not loaded & {"langchain", "langchain_core", "langgraph", "httpx", "toolkit", "agent", *backends}


@pytest.mark.parametrize("package", [sandbox, sources])
def test_a_door_has_every_name_that_it_lists(package):
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
    assert not hasattr(package, "Misspelt")
