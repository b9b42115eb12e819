import subprocess
import sys

WITHOUT_DEEPAGENTS = """
import sys
sys.modules["deepagents"] = None
from langchain_agent_skills import ConfigurationError, SkillToolkit
toolkit = SkillToolkit([])
toolkit.middleware()
try:
    toolkit.backend()
except ConfigurationError as error:
    print(error)
"""


def test_only_the_backend_needs_deepagents():
    done = subprocess.run([sys.executable, "-c", WITHOUT_DEEPAGENTS], capture_output=True, text=True, check=True)
    assert "pip install deepagents" in done.stdout
